# All that ai-cli needs in a pool's namespace:
#   kubectl -n NAMESPACE apply -f role.yaml
#   kubectl -n NAMESPACE create rolebinding ai-cli --role ai-cli --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ai-cli
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get] # a WebSocket begins with GET
  - apiGroups: [""]
    resources: [events] # which say why a Pod is not made
    verbs: [list]
