apiVersion: v1
kind: ServiceAccount
metadata: {name: gatekeeper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gatekeeper}
rules:
  # To scale the engine, and to change its pod template in a promotion.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [vllm], verbs: [get, update]}
  # To tell its pods from others, and its present template from earlier ones.
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  # For trials, image pulls and fingerprints of volumes, and to mark the replica that stops next.
  - {apiGroups: [""], resources: [pods], verbs: [list, create, delete, patch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # To keep a trial out of every Service.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  # To refuse a trial that would escape the engine's NetworkPolicies.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  # To refuse a swap that an autoscaler would fight.
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gatekeeper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gatekeeper}
subjects: [{kind: ServiceAccount, name: gatekeeper}]
