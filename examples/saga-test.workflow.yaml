# Copy to .github/workflows/, and change the last two steps. The repository variable SAGA_OPERATOR is the
# OWNER/NAME of your clone of saga-operator.
name: saga test

on: [pull_request]

permissions:
  contents: read

jobs:
  undos:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.SAGA_OPERATOR }}
          path: .saga-operator
      - name: Start a cluster with the operator
        run: |
          pipx install ./.saga-operator
          docker build --tag localhost/saga-operator:test .saga-operator
          kind create cluster
          kind load docker-image localhost/saga-operator:test
          helm install saga-operator .saga-operator/charts/saga-operator --namespace saga-system --create-namespace \
            --set image.tag=test --set replicas=1 --wait
          kubectl label namespace default sagaoperator.dev/test=true
      - name: Start what the saga needs
        run: |
          kubectl apply -f test/services
          kubectl wait --for=condition=Available deployments --all --timeout=5m
      - run: saga test sagas/tenant.yaml -i name=acme --probe test/state.sh --junit saga-test.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: saga-test
          path: saga-test.xml
