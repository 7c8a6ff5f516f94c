{{- include "holystone.upgradeValues" . }}
{{- /* A held PV says Retain already, so the usual way to save a volume would do nothing, in silence. */}}
{{- if .Values.admissionPolicies.claimRef }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "holystone.clusterMetadata" (list . "retain") }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes]
        operations: [UPDATE]
  matchConditions:
    - name: suspended-and-not-retained
      expression: >-
        object.metadata.?annotations[?'holystone.dev/suspended-policy'].hasValue()
          && object.metadata.annotations[?'holystone.dev/reclaim'].orValue('').lowerAscii() != 'retain'
    - name: by-hand
      expression: >-
        !request.userInfo.username.startsWith('system:serviceaccount:')
          && request.userInfo.username != 'system:kube-controller-manager'
  validations:
    - expression: >-
        object.spec != oldObject.spec
          || ['labels', 'annotations', 'finalizers'].exists(field, object.metadata[?field] != oldObject.metadata[?field])
      messageExpression: >-
        'nothing changed, and Retain is only temporary on this PV; to keep its data, run: kubectl annotate --overwrite pv '
        + request.name + ' holystone.dev/reclaim=Retain'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "holystone.clusterMetadata" (list . "retain") }}
spec:
  policyName: {{ include "holystone.fullname" . }}-retain
  validationActions: [Warn]
{{- end }}
