//go:build unix

package e2e

import (
	"strings"
	"testing"
)

func TestPartitionKeyIsRejectedUntilEveryNodeIsUpgraded(t *testing.T) {
	t.Parallel()
	env := newTestEnvWithBinary(t, requireReleasedBinary(t), 3)
	createArgs := []string{"queue", "create", "sync", "--partition-key", "tenant"}
	requireRejection := func(expected string) {
		t.Helper()
		if _, err := env.Run(env.ctx, createArgs...); err == nil || !strings.Contains(err.Error(), expected) {
			t.Fatalf("got %v, expected an error with %q", err, expected)
		}
	}
	env.Binary = sluicePath
	requireRejection("upgrade the leader " + env.findLeader().Address)

	nodes := env.cluster.Coordinators
	for _, node := range nodes[:2] {
		env.requireNoError(env.restartWith(node, sluicePath))
	}
	for env.findLeader() == nodes[2] {
		env.requireNoError(env.restartWith(nodes[2], requireReleasedBinary(t)))
	}
	requireRejection("upgrade or start " + nodes[2].Address)

	env.requireNoError(env.restartWith(nodes[2], sluicePath))
	env.runSluice(createArgs...)
	env.runSluice("add", "sync", `{"tenant":"acme"}`)
	if keys := env.runSluice("queue", "keys", "sync", "--json"); !strings.Contains(keys, `"key":"acme","ready":1`) {
		t.Errorf("got keys %q", keys)
	}
}
