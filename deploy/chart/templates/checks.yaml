{{- include "holystone.upgradeValues" . }}
{{- /* Mistakes that the schema could refuse, but not explain. */}}
{{- if .Values.enableWindows }}
{{- fail "enableWindows: Holystone runs on Linux only; keep the static provisioner for the Windows nodes" }}
{{- end }}
{{- if contains "/local-volume-provisioner" (include "holystone.image" .) }}
{{- fail "image names the static provisioner's image; set it to your build of Holystone" }}
{{- end }}
{{- if and (not .Values.serviceAccount.create) .Values.agent.enabled (not .Values.serviceAccount.name) }}
{{- fail "serviceAccount.name is needed when serviceAccount.create is false" }}
{{- end }}
{{- if eq (include "holystone.agentAccount" .) (include "holystone.controllerAccount" .) }}
{{- fail "the agent and the controller need different service accounts" }}
{{- end }}
{{- if dig "rollingUpdate" "maxSurge" 0 (.Values.updateStrategy | default dict) | toString | trimSuffix "%" | ne "0" }}
{{- fail "updateStrategy.rollingUpdate.maxSurge would run two agents on one node; leave it out" }}
{{- end }}
{{- if and (.Values.nodeCleanupController).enabled (not (and .Values.controller.enabled (has "recovery" .Values.controller.controllers))) }}
{{- fail "nodeCleanupController.enabled needs recovery in controller.controllers, which does that work" }}
{{- end }}
{{- if and .Values.admissionPolicies.claimSize (not (and .Values.controller.enabled (has "growth" .Values.controller.controllers))) }}
{{- fail "admissionPolicies.claimSize needs growth in controller.controllers, or annotated StatefulSets would get no claims" }}
{{- end }}
{{- if and (has "move" .Values.controller.controllers) .Values.agent.enabled (not .Values.privileged) }}
{{- fail "move needs privileged, as the agents mount the volumes that they copy" }}
{{- end }}
{{- $seen := list }}
{{- range .Values.classes }}
{{- if has .name $seen }}
{{- fail (printf "classes: %s is listed twice" .name) }}
{{- end }}
{{- if and .devices (not (and $.Values.privileged $.Values.mountDevVolume)) }}
{{- fail (printf "class %s: devices needs privileged and mountDevVolume" .name) }}
{{- end }}
{{- $seen = append $seen .name }}
{{- end }}
{{- if and .Values.pools (not (and .Values.privileged .Values.mountDevVolume)) }}
{{- fail "pools need privileged and mountDevVolume, as the agent attaches and mounts their volumes" }}
{{- end }}
{{- range $base := include "holystone.localPaths" . | fromJsonArray }}
{{- if eq $base "/" }}
{{- fail "localPath.paths: / cannot be a base folder" }}
{{- end }}
{{- range concat ($.Values.classes | default list) ($.Values.pools | default list) }}
{{- $other := printf "%s/" (clean (.hostDir | default "none")) }}
{{- if or (hasPrefix $other (printf "%s/" $base)) (hasPrefix (printf "%s/" $base) $other) }}
{{- fail (printf "localPath.paths: %s overlaps the hostDir of %s; give each its own folder" $base .name) }}
{{- end }}
{{- end }}
{{- end }}
{{- $pools := list }}
{{- range .Values.pools }}
{{- if eq (empty .hostDir) (empty .volumeGroup) }}
{{- fail (printf "pools: %s needs either hostDir or volumeGroup" .name) }}
{{- end }}
{{- if has .name $pools }}
{{- fail (printf "pools: %s is listed twice" .name) }}
{{- end }}
{{- $pools = append $pools .name }}
{{- if or .storageClass (kindIs "map" .storageClass) }}
{{- $class := (ternary .storageClass dict (kindIs "map" .storageClass)).name | default .name }}
{{- if has $class $seen }}
{{- fail (printf "pools: there would be two StorageClasses %s; set storageClass.name of pool %s" $class .name) }}
{{- end }}
{{- $seen = append $seen $class }}
{{- end }}
{{- end }}
