{{- include "holystone.upgradeValues" . }}
{{- if and .Values.admissionPolicies.ownNode .Values.agent.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "holystone.clusterMetadata" (list . "own-node") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", batch, holystone.dev]
        apiVersions: ["*"]
        resources: [persistentvolumes, nodes, jobs, localdisks, localpools, erasurerecords, recordchains, volumemoves]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "holystone.agentAccount" . }}'
  variables:
    # The API server takes this from the pod that the token was issued to.
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: resource
      expression: request.resource.resource
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(o, o != null)"
    - name: provisioner
      expression: "'local-volume-provisioner-' + variables.node"
  validations:
    - expression: variables.node != ''
      message: an agent's token must be that of a pod on a node
      reason: Forbidden
    # A label holds at most 63 characters of a node's name, the last 17 of them a digest.
    - expression: >-
        variables.resource == 'nodes' || variables.versions.all(o,
          [o.metadata.?labels[?(variables.resource == 'jobs' ? 'kubernetes.io/hostname' : 'holystone.dev/node')]
            .orValue(variables.resource == 'jobs' ? '' : variables.node)].all(label,
            label == variables.node || (size(variables.node) > 63 && size(label) > 17
              && variables.node.startsWith(label.substring(0, size(label) - 17)))))
      messageExpression: "'the agent of ' + variables.node + ' may change only what is labelled for its own node'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'persistentvolumes' || variables.versions.all(o, o.spec.?csi.driver.orValue('') == 'csi.holystone.dev'
          || o.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue('') == 'holystone.dev/local-path'
          ? o.metadata.?labels[?'holystone.dev/node'].hasValue() : has(o.spec.local) &&
          [o.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue('')].all(owner,
            owner.startsWith(variables.provisioner)
              && owner.substring(size(variables.provisioner)).matches('^(-[0-9a-f-]{36})?$')))
      messageExpression: "'the agent of ' + variables.node + ' may change only local PVs that were published for its own node'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'persistentvolumes' || request.operation != 'CREATE' || variables.versions.all(o,
          o.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue('') != 'holystone.dev/local-path'
            || {{ include "holystone.localPaths" . }}.exists(base,
              o.spec.?hostPath.path.orValue(o.spec.?local.path.orValue('')).startsWith(string(base) + '/')))
      message: an agent may publish a plain folder only below one of localPath.paths
      reason: Forbidden
    - expression: >-
        !(variables.resource in ['localdisks', 'localpools', 'erasurerecords', 'recordchains'])
          || variables.versions.all(o, o.spec.?node.orValue('') == variables.node)
      messageExpression: "'the agent of ' + variables.node + ' may change only the disks and records of its own node'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'volumemoves' || (size(variables.versions) == 2 &&
          [variables.versions[0]].all(new, [variables.versions[1]].all(old,
            ['finalizers', 'ownerReferences'].all(field, new.metadata[?field] == old.metadata[?field])
              && [new, old].all(o, o.status.all(field, new.status[?field] == old.status[?field]
                || (field in ['source', 'target'] && old.status[?(field + 'Node')].orValue('') == variables.node))))))
      messageExpression: "'the agent of ' + variables.node + ' may report only on its own side of a move'"
      reason: Forbidden
    - expression: variables.resource != 'recordchains' || request.name.startsWith('node-')
      message: an agent may not write the chains of the controllers and commands
      reason: Forbidden
    - expression: >-
        variables.resource != 'jobs' || request.operation == 'DELETE'
          || variables.versions.all(o, o.spec.template.spec.?nodeName.orValue('') == variables.node
            && !o.spec.template.spec.?automountServiceAccountToken.orValue(true)
            && o.spec.template.spec.?volumes.orValue([]).all(volume, has(volume.hostPath)))
      messageExpression: "'the agent of ' + variables.node + ' may run Jobs only on its own node, with its folders and no token'"
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodes' || (request.name == variables.node && size(variables.versions) == 2 &&
          [variables.versions[0]].all(new, [variables.versions[1]].all(old,
            ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field, new.metadata[?field] == old.metadata[?field])
              && ['unschedulable', 'providerID', 'podCIDRs'].all(field, new.spec[?field] == old.spec[?field])
              && new.spec.?taints.orValue([]).all(taint, taint in old.spec.?taints.orValue([]))
              && old.spec.?taints.orValue([]).all(taint,
                taint.key == {{ toJson (.Values.provisionerNotReadyNodeTaintKey | default "") }} || taint in new.spec.?taints.orValue([])))))
      messageExpression: "'the agent of ' + variables.node + ' may only remove the start-up taint from its own node'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "holystone.clusterMetadata" (list . "own-node") }}
spec:
  policyName: {{ include "holystone.fullname" . }}-own-node
  validationActions: [Deny]
{{- end }}
