{{/* Names are fixed. A node has one port 10077, so a cluster has one release. */}}
{{- define "shmguard.metadata" -}}
name: shmguard
namespace: {{ .Release.Namespace }}
{{- end }}

{{- define "shmguard.labels" -}}
{{- with .labels }}
  labels:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{/*
The values' remedies, with grow and repair decided. Without a cluster, as under Argo CD, every
render claims to be an install. Only then does `lookup` give nothing at all for a list.
*/}}
{{- define "shmguard.remedies" -}}
{{- $found := lookup "v1" "ConfigMap" .Release.Namespace "shmguard" }}
{{- $hasCluster := not (empty (lookup "v1" "ConfigMap" .Release.Namespace "")) }}
{{- $isNew := and .Release.IsInstall $hasCluster (empty $found) }}
{{- $had := dig "data" "config.yaml" "" $found | fromYaml }}
{{- $remedies := deepCopy (.Values.remedies | default dict) }}
{{- range list "grow" "repair" }}
{{- if not (kindIs "bool" (get $remedies .)) }}
{{- $wasOn := or (get ($had.remedies | default dict) .) (get $had (print "remedies." .)) }}
{{- $_ := set $remedies . (or $isNew (eq (toString $wasOn) "true")) }}
{{- end }}
{{- end }}
{{- toYaml $remedies }}
{{- end }}

{{- define "shmguard.config" -}}
{{- range $key, $value := .Values.config }}
{{- $section := $key | lower | splitList "." | first }}
{{- if has $section (list "remedies" "kubernetes") }}
{{- fail (printf "config.%s: use the values remedies and podEvents, which also give the pod the rights that it needs" $key) }}
{{- end }}
{{- if and (eq $section "web") (printf "%s %s" $key (toJson $value) | lower | contains "listen_address") }}
{{- fail "config.web.listen_address: the pod always listens on port 10077 of the node" }}
{{- end }}
{{- if and (eq $section "guard") (toJson $value | lower | contains "protect") }}
{{- fail "config.guard.mode: a pod cannot change the node's logind. Install the package on the node instead" }}
{{- end }}
{{- end }}
{{- $own := dict "remedies" (include "shmguard.remedies" . | fromYaml) "kubernetes" (dict "events" .Values.podEvents.enabled) }}
{{- toYaml (merge $own .Values.config) }}
{{- end }}
