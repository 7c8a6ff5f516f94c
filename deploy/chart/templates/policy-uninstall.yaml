{{- include "holystone.upgradeValues" . }}
{{- /*
Helm and kubectl print the API server's warnings, so this needs no hook and no image. It refuses nothing. One binding
has no parameter and gives the advice; the other has each PV as its parameter. The server cuts long warnings short.
*/}}
{{- if or .Values.admissionPolicies.ownNode .Values.admissionPolicies.claimRef }}
{{- $name := include "holystone.fullname" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "holystone.clusterMetadata" (list . "uninstall") }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: PersistentVolume}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [{{ ternary "daemonsets" "deployments" .Values.agent.enabled }}]
        resourceNames: [{{ $name }}-{{ ternary "agent" "controller" .Values.agent.enabled }}]
        operations: [DELETE]
  variables:
    - name: guarded
      expression: params != null && params.metadata.?finalizers.orValue([]).exists(name, name.startsWith('holystone.dev/'))
    - name: phase
      expression: "variables.guarded ? params.?status.?phase.orValue('') : ''"
  validations:
    - expression: params != null
      message: "to finish uninstalling Holystone, wait until its pods are gone and run: holystone handback"
    - expression: variables.phase != 'Bound'
      message: bound volumes still have Holystone's finalizers; until handback, deleting them or their claims can hang
    - expression: "!(variables.phase in ['Released', 'Failed'])"
      messageExpression: >-
        'released PV ' + params.metadata.name + (params.spec.persistentVolumeReclaimPolicy == 'Retain'
          ? ' stays as it is; see: holystone restore --list'
          : ' is not held; a provisioner that starts before handback may erase it')
{{- range $ending, $perVolume := dict "uninstall" false "uninstall-pvs" true }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "holystone.clusterMetadata" (list $ $ending) }}
spec:
  policyName: {{ $name }}-uninstall
  validationActions: [Warn]
  {{- if $perVolume }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
