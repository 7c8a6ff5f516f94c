{{/*
Moves values from the older layouts of the static provisioner's chart to where today's has them. Helm renders files in
no stated order, so each starts with this. It does its work once.
*/}}
{{- define "holystone.upgradeValues" -}}
{{- $values := .Values }}
{{- if not $values.upgraded }}
{{- $_ := set $values "upgraded" true }}
{{- $old := dict }}
{{- range list $values.common $values.daemonset }}
{{- range $key, $value := . }}{{ $_ := set $old $key $value }}{{ end }}
{{- end }}
{{- if kindIs "bool" $old.rbac }}{{ $_ := set $old "rbac" (dict "create" $old.rbac) }}{{ end }}
{{- if kindIs "string" $old.serviceAccount }}{{ $_ := set $old "serviceAccount" (dict "name" $old.serviceAccount) }}{{ end }}
{{- /* An image at the top level is the one that was given for Holystone. */}}
{{- if ne $values.image "holystone:{{ .Chart.AppVersion }}" }}{{ $_ := unset $old "image" }}{{ end }}
{{- range $name, $path := $old.additionalHostPathVolumes }}
{{- $_ := set $values "additionalVolumes" (append ($values.additionalVolumes | default list) (dict "name" $name "hostPath" (dict "path" $path))) }}
{{- end }}
{{- with ($values.prometheus).operator }}
{{- $monitor := .serviceMonitor | default dict }}
{{- $_ := set $old "serviceMonitor" (dict "enabled" (or .enabled $values.serviceMonitor.enabled) "interval" $monitor.interval "namespace" $monitor.namespace "additionalLabels" $monitor.selector) }}
{{- end }}
{{- range $key, $value := omit $old "name" "namespace" "createNamespace" "configMapName" "podSecurityPolicy" "additionalHostPathVolumes" }}
{{- if and (kindIs "map" $value) (kindIs "map" (get $values $key)) }}
{{- range $inner, $given := $value }}{{ if not (kindIs "invalid" $given) }}{{ $_ := set (get $values $key) $inner $given }}{{ end }}{{ end }}
{{- else if not (kindIs "invalid" $value) }}
{{- $_ := set $values $key $value }}
{{- end }}
{{- end }}
{{- range $values.classes }}
{{- if and .allowedTopologies (kindIs "string" .allowedTopologies) }}
{{- $parsed := printf "list: %s" (tpl .allowedTopologies $ | nindent 2) | fromYaml }}
{{- if not (kindIs "slice" $parsed.list) }}{{ fail (printf "class %s: allowedTopologies is not a YAML list" .name) }}{{ end }}
{{- $_ := set . "allowedTopologies" $parsed.list }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
