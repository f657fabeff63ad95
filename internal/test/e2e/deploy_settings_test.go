package e2e

import (
	"regexp"
	"testing"
)

// No test runs a service manager or a container, so these settings would otherwise go unchecked.
func TestDeployFilesHaveRequiredSettings(t *testing.T) {
	for _, c := range []struct{ file, pattern, purpose string }{
		{"kubernetes.yaml", `(?s)readOnlyRootFilesystem: true.*mountPath: /tmp\b.*volumeClaimTemplates`, "previews and downloads need a writable temporary directory"},
		{"kubernetes.yaml", `(?s)kind: Deployment.*SLUICE_SLOTS.*requests\.cpu`, "without a CPU limit, the default is the node's CPU count"},
		{"systemd/sluice-agent@.service", `(?m)^OOMPolicy=continue$`, "one command that runs out of memory must not stop the agent"},
		{"compose.yaml", `(?s)\n  agent:.*restart: unless-stopped`, "agents must return after a reboot"},
		{"Dockerfile", `(?m)^COPY .* /etc/ssl/certs/$`, "TLS connections to other services need root certificates"},
		{"alerts.yaml", `unless group by \(job\) \(sluice_is_leader\)`, "absent() misses one cluster of several"},
	} {
		if !regexp.MustCompile(c.pattern).MatchString(readDeployFile(c.file)) {
			t.Errorf("deploy/%s does not match %s: %s", c.file, c.pattern, c.purpose)
		}
	}
}
