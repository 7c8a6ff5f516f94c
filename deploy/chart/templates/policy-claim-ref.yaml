{{- include "holystone.upgradeValues" . }}
{{- if .Values.admissionPolicies.claimRef }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "holystone.clusterMetadata" (list . "claim-ref") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes]
        operations: [UPDATE]
  matchConditions:
    - name: opens-the-volume
      expression: has(oldObject.spec.claimRef) && object.spec.?claimRef.?name.orValue('') == ''
    - name: looked-after-by-holystone
      expression: >-
        oldObject.metadata.?labels[?'holystone.dev/node'].hasValue()
          || oldObject.metadata.?finalizers.orValue([]).exists(name, name.startsWith('holystone.dev/'))
    # The binder takes back a binding that lost a race, before any pod has had the volume.
    - name: by-hand
      expression: >-
        !(request.userInfo.username in [
          'system:serviceaccount:{{ .Release.Namespace }}:{{ include "holystone.agentAccount" . }}',
          'system:serviceaccount:{{ .Release.Namespace }}:{{ include "holystone.controllerAccount" . }}',
          'system:serviceaccount:kube-system:persistent-volume-binder',
          'system:kube-controller-manager'])
    # The chart names an installation after its agent's account.
    - name: not-by-another-installation
      expression: >-
        !('system:serviceaccount:' + oldObject.metadata.?annotations[?'holystone.dev/installation'].orValue(''))
          .startsWith(request.userInfo.username + '/')
  validations:
    # What is left is a reservation by name on a volume that shows no trace of a claim.
    - expression: >-
        oldObject.spec.claimRef.?uid.orValue('') == ''
          && oldObject.spec.claimRef.?namespace.orValue('') != 'holystone.dev'
          && !['pv.kubernetes.io/bound-by-controller', 'holystone.dev/release'].exists(name,
            oldObject.metadata.?annotations[?name].hasValue())
      messageExpression: >-
        'clearing the claimRef would offer ' + request.name + ' to any claim with its old data; to see how to erase'
        + ' it or to give it back, run: holystone why pv/' + request.name
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "holystone.clusterMetadata" (list . "claim-ref") }}
spec:
  policyName: {{ include "holystone.fullname" . }}-claim-ref
  validationActions: [Deny]
{{- end }}
