# kubectl apply -k deploy/kubernetes
namespace: default   # that of the engine's Deployment
images:
  - {name: lane-gatekeeper, newName: lane-gatekeeper, newTag: "0.3.0"}   # where you pushed it
resources: [rbac.yaml, router.yaml, controller.yaml]
configMapGenerator:
  - name: gatekeeper
    files: [gatekeeper.yaml]
    options: {disableNameSuffixHash: true}   # or every edit would restart the router
