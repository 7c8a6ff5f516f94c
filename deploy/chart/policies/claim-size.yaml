# Refuses a StatefulSet's new claim that is smaller than the set's holystone.dev/claim-size, so that the claim that
# the growth controller makes is always the one that counts. Install it only where that controller runs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holystone-claim-size
spec:
  failurePolicy: Ignore
  paramKind:
    apiVersion: apps/v1
    kind: StatefulSet
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [persistentvolumeclaims]
  matchConditions:
    - name: opted-in
      expression: has(params.metadata.annotations) && 'holystone.dev/claim-size' in params.metadata.annotations
    # A restored claim names its volume, and keeps the size that it had.
    - name: not-restored
      expression: "!has(object.spec.volumeName)"
  variables:
    - name: entries
      expression: >-
        params.metadata.annotations['holystone.dev/claim-size'].split(',')
          .filter(entry, entry.trim() != '')
          .map(entry, entry.split('=').map(part, part.trim()))
    # The controller makes no claim for an annotation that it refuses, so such a one must not block any.
    - name: accepted
      expression: >-
        variables.entries.all(entry, size(entry) == 2 && isQuantity(entry[1])
          && quantity(entry[1]).isLessThan(quantity('8Ei'))
          && variables.entries.exists_one(other, other[0] == entry[0])
          && params.spec.volumeClaimTemplates.exists(template, template.metadata.name == entry[0]
            && !quantity(entry[1]).isLessThan(quantity(template.spec.resources.requests.storage))))
    - name: stem
      expression: object.metadata.name.find('^.*-')
  validations:
    - expression: >-
        !variables.accepted || !object.metadata.name.matches('-[0-9]+$')
        || variables.entries.all(entry, variables.stem != entry[0] + '-' + params.metadata.name + '-'
          || !quantity(object.spec.resources.requests.storage).isLessThan(quantity(entry[1])))
      message: it is smaller than its StatefulSet's holystone.dev/claim-size; Holystone's growth controller makes it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holystone-claim-size
spec:
  policyName: holystone-claim-size
  validationActions: [Deny]
  # Every StatefulSet in the claim's namespace.
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
