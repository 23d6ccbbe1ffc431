apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata: {name: provision-tenant}
spec:
  version: "1"
  input_schema:
    required: [tenant, email]
    properties: {tenant: {type: string, pattern: "^[a-z]([-a-z0-9]{0,30}[a-z0-9])?$"}, email: {type: string}}
  lock: {from: $.input.tenant}
  steps:
    - id: login
      kind: reason
      output: {username: {from: $.input.tenant}, password: {random: 32}}
    - id: user
      with:
        username: {from: $.input.tenant}
        email: {from: $.input.email}
        password: {from: $.steps.login.output.data.password}
        must_change_password: {value: false}
        login_name: {from: $.step.mark}     # in a field that only an administrator can set
      http: {connection: gitea, path: /admin/users}
      rejected: {cel: "result.status == 422 && result.text.contains('user already exists')", message: the name is taken}
      verify:
        http: {connection: gitea, method: GET, path: "/users/{username}"}
        rejected: {cel: "result.data.login_name != step.mark", message: the user is someone else's}
        happened: {cel: "true"}
      compensation:
        http: {connection: gitea, method: DELETE, path: "/admin/users/{username}", success_codes: [204, 404]}
    - id: repository                            # under our own user, so it needs no mark
      with: {owner: {from: $.input.tenant}, name: {value: app}, private: {value: true}}
      http: {connection: gitea, path: "/admin/users/{owner}/repos"}
      verify:
        http: {connection: gitea, method: GET, path: "/repos/{owner}/{name}"}
        happened: {cel: "true"}
      compensation:
        http: {connection: gitea, method: DELETE, path: "/repos/{owner}/{name}", success_codes: [204, 404]}
    - id: mount
      with: {tenant: {from: $.input.tenant}, type: {value: kv}, description: {from: $.step.mark}}
      http: {connection: vault, path: "/sys/mounts/tenants/{tenant}"}
      verify:
        http: {connection: vault, method: GET, path: "/sys/mounts/tenants/{tenant}", reject_codes: [400]}
        rejected: {cel: "result.data.data.description != step.mark", message: the mount is someone else's}
        happened: {cel: "true"}
      compensation:
        http: {connection: vault, method: DELETE, path: "/sys/mounts/tenants/{tenant}"}
    - id: store                                 # safe to repeat, so it needs no verify
      with: {tenant: {from: $.input.tenant}}
      http: {connection: vault, method: PUT, path: "/tenants/{tenant}/gitea", body: {from: $.steps.login.output.data}}
      compensation:
        http: {connection: vault, method: DELETE, path: "/tenants/{tenant}/gitea"}
    - id: secret
      kubernetes:
        service_account: tenant-provisioning
        create:
          - apiVersion: v1
            kind: Secret
            metadata: {name: "tenant-$[[ input.tenant ]]"}
            type: kubernetes.io/basic-auth
            stringData: "$[[ steps.login.output.data ]]"
