{{- define "holystone.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for "-controller" to fit in a Service's name. */}}
{{- define "holystone.fullname" -}}
{{- $name := include "holystone.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "holystone.selector" -}}
app.kubernetes.io/name: {{ include "holystone.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "holystone.labels" -}}
{{ include "holystone.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of a namespaced object. Takes the root and the name's ending. */}}
{{- define "holystone.metadata" -}}
{{ include "holystone.clusterMetadata" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "holystone.clusterMetadata" -}}
metadata:
  name: {{ include "holystone.fullname" (first .) }}-{{ last . }}
  labels: {{- include "holystone.labels" (first .) | nindent 4 }}
{{- end }}

{{- define "holystone.image" -}}
{{ tpl .Values.image . | trim }}
{{- end }}

{{- define "holystone.agentAccount" -}}
{{ .Values.serviceAccount.name | default (printf "%s-agent" (include "holystone.fullname" .)) }}
{{- end }}

{{- define "holystone.controllerAccount" -}}
{{ .Values.controller.serviceAccountName | default (printf "%s-controller" (include "holystone.fullname" .)) }}
{{- end }}

{{/* A role and its binding. Takes root, kind, name, account and rules. */}}
{{- define "holystone.grant" -}}
{{- $metadata := include (ternary "holystone.metadata" "holystone.clusterMetadata" (eq .kind "Role")) (list .root .name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
{{ $metadata }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ include "holystone.fullname" .root }}-{{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* Grants what the files in roles/ list. Takes root, name, account, files and extraRules. */}}
{{- define "holystone.grants" -}}
{{- $cluster := .extraRules | default list }}
{{- $namespace := list }}
{{- range .files }}
{{- $role := $.root.Files.Get (printf "roles/%s.yaml" .) | fromYaml }}
{{- $cluster = concat $cluster ($role.cluster | default list) }}
{{- $namespace = concat $namespace ($role.namespace | default list) }}
{{- end }}
{{- range $kind, $rules := dict "ClusterRole" $cluster "Role" $namespace }}
{{- if $rules }}
{{- include "holystone.grant" (dict "root" $.root "kind" $kind "name" $.name "account" $.account "rules" $rules) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The given fields of a map, without those that are empty. */}}
{{- define "holystone.present" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "holystone.localPaths" -}}
{{- $paths := list }}
{{- if (.Values.localPath).enabled }}
{{- range .Values.localPath.paths }}{{ $paths = append $paths (clean .) }}{{ end }}
{{- end }}
{{- uniq $paths | toJson }}
{{- end }}

{{/* The classes and pools that have a folder, and local-path's base folders. */}}
{{- define "holystone.withFolders" -}}
{{- $all := .Values.classes | default list }}
{{- range .Values.pools }}
{{- if .hostDir }}{{ $all = append $all (set (pick . "hostDir" "mountDir") "name" (printf "pool.%s" .name)) }}{{ end }}
{{- end }}
{{- range include "holystone.localPaths" . | fromJsonArray }}
{{- $all = append $all (dict "hostDir" . "name" (printf "local-path.%s" .)) }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- define "holystone.controllers" -}}
{{ concat .Values.controller.controllers (ternary (list "provision") list (not (empty .Values.pools))) (ternary (list "local-path") list (not (not (.Values.localPath).enabled))) | uniq | toJson }}
{{- end }}

{{/* The node's folders that the agent mounts, by the path in its pod. Classes may share one. */}}
{{- define "holystone.folders" -}}
{{- $folders := ternary (dict "/dev" "/dev") dict (not (not .Values.mountDevVolume)) }}
{{- range include "holystone.withFolders" . | fromJsonArray }}
{{- $inside := clean (.mountDir | default .hostDir) }}
{{- if and (hasKey $folders $inside) (ne (get $folders $inside) (clean .hostDir)) }}
{{- fail (printf "%s: %s and %s cannot both be mounted at %s; give each its own mountDir" .name .hostDir (get $folders $inside) $inside) }}
{{- end }}
{{- $_ := set $folders $inside (clean .hostDir) }}
{{- end }}
{{- toJson $folders }}
{{- end }}

{{/*
A running agent reloads its configuration but keeps its mounts. So that it never takes one folder for another, a
folder that is mounted under another path makes the name depend on that pairing.
*/}}
{{- define "holystone.configName" -}}
{{- $moved := dict }}
{{- range $inside, $outside := include "holystone.folders" . | fromJson }}
{{- if ne $inside $outside }}{{ $_ := set $moved $inside $outside }}{{ end }}
{{- end -}}
config{{ if $moved }}-{{ toJson $moved | sha256sum | trunc 8 }}{{ end }}
{{- end }}

{{/* Init containers mount these by the names that the static provisioner's chart gave them. Takes root and path. */}}
{{- define "holystone.volumeName" -}}
{{- $names := ternary (list "provisioner-dev") list (eq (last .) "/dev") }}
{{- range include "holystone.withFolders" (first .) | fromJsonArray }}
{{- if eq (clean (.mountDir | default .hostDir)) (last $) }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- $name := first $names }}
{{- if or (contains "." $name) (gt (len $name) 63) (has $name (list "provisioner-config" "kubelet-pods" "kubelet-plugins" "kubelet-plugins-registry" "node-proc" "node-sys" "state")) }}
{{- $name = printf "class-%s" (sha256sum $name | trunc 8) }}
{{- end }}
{{- quote $name }}
{{- end }}

{{/* /healthz fails when a pass of a work queue hangs. */}}
{{- define "holystone.livenessProbe" -}}
httpGet: {path: /healthz, port: metrics}
periodSeconds: 20
timeoutSeconds: 10
{{- end }}

{{- define "holystone.readinessProbe" -}}
httpGet: {path: /ready, port: metrics}
periodSeconds: 3
timeoutSeconds: 3
{{- end }}
