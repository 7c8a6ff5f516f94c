{{- include "holystone.upgradeValues" . }}
{{- /* On unless it is switched off, also for values that were saved before it existed. */}}
{{- if ne (toString .Values.admissionPolicies.records) "false" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "holystone.clusterMetadata" (list . "records") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [holystone.dev]
        apiVersions: ["*"]
        resources: [erasurerecords]
        operations: [UPDATE]
  validations:
    - expression: >-
        object.spec == oldObject.spec
          && ['holystone.dev/statement', 'holystone.dev/signature', 'holystone.dev/not-signed'].all(name,
            object.metadata.?annotations[?name] == oldObject.metadata.?annotations[?name])
          && ['holystone.dev/chain', 'holystone.dev/node'].all(name,
            object.metadata.?labels[?name] == oldObject.metadata.?labels[?name])
      message: an ErasureRecord cannot be edited; you may add labels and annotations of your own
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "holystone.clusterMetadata" (list . "records") }}
spec:
  policyName: {{ include "holystone.fullname" . }}-records
  validationActions: [Deny]
{{- end }}
