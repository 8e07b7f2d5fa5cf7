# The rights of `wattback record` and `wattback run --kubernetes`. Neither can evict or delete a pod.
apiVersion: v1
kind: Namespace
metadata:
  name: wattback
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wattback
  namespace: wattback
---
# Enough to record, and for shadow mode.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wattback-watch
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  # Rollouts and queued jobs need nodes too. Kueue and Volcano need not be installed.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wattback-watch
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wattback-watch}
subjects:
  - {kind: ServiceAccount, name: wattback, namespace: wattback}
---
# For --apply: a taint is a patch of the node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wattback-cordon
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wattback-cordon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wattback-cordon}
subjects:
  - {kind: ServiceAccount, name: wattback, namespace: wattback}
---
# RBAC cannot narrow a patch to some fields, so this does. Above all it keeps the account from
# setting a NoExecute taint, which would evict a node's pods. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: wattback-only-cordons
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: wattback
      expression: request.userInfo.username == "system:serviceaccount:wattback:wattback"
  validations:
    - message: wattback may change no label
      expression: object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
    - message: wattback may change no taint but its own, which must not be NoExecute
      expression: >-
        object.spec.?taints.orValue([]).filter(t,
          t.key != "wattback/power" || t.effect == "NoExecute")
        == oldObject.spec.?taints.orValue([]).filter(t, t.key != "wattback/power")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: wattback-only-cordons
spec:
  policyName: wattback-only-cordons
  validationActions: [Deny]
