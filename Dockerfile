# Any image with glibc, Python 3.11 to 3.14 and pip 22.3 or later will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS venv
RUN python -m venv --without-pip /opt/saga
ENV PIP_PYTHON=/opt/saga/bin/python

FROM venv AS libraries
RUN apt-get update && apt-get install --yes --no-install-recommends binutils || echo "No binutils from apt"
COPY requirements.txt /
RUN python -m pip install --no-cache-dir --no-compile --no-deps --only-binary :all: --requirement /requirements.txt
# Never imported: the generated Kubernetes APIs, all their models but the three that kopf asks for, three of CEL's
# extensions, and what rich needs for Markdown and source code. check_image.py fails the build if that changes.
RUN cd /opt/saga/lib/python3*/site-packages \
 && find kubernetes/client/api kubernetes/client/models kubernetes/aio/client/api kubernetes/aio/client/models -type f \
    ! -name __init__.py ! -name v1_object_meta.py ! -name v1_owner_reference.py ! -name v1_managed_fields_entry.py -delete \
 && rm -r cel_expr_python/ext/ext_bindings.* cel_expr_python/ext/ext_encoders.* cel_expr_python/ext/ext_proto.* \
    pygments* markdown_it* mdurl* /opt/saga/bin/pygmentize /opt/saga/bin/markdown-it \
 && if command -v strip; then find . -name '*.so' -exec strip --strip-unneeded {} +; fi
# The root is read-only in a pod, so no bytecode can be written later.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/saga/lib

FROM venv AS operator
COPY . /src
RUN python -m pip install --no-cache-dir --no-compile --no-deps /src \
 && python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/saga/lib

FROM ${BASE}
COPY --from=libraries /opt/saga /opt/saga
COPY --from=operator /opt/saga /opt/saga
COPY hack/check_image.py /opt/saga/
ENV PATH=/opt/saga/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
RUN python /opt/saga/check_image.py
ENTRYPOINT ["saga"]
CMD ["operator"]
