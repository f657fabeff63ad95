package raftnode

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/pki"
)

func TestBootstrapWaitsForEveryListedPeer(t *testing.T) {
	c := newCluster(t, 3, Config{Version: "1.2.3", CommandVersion: 7})
	c.hosts[0].start()
	c.hosts[1].start()
	c.hosts[0].waitForLog(c.hosts[2].address + " cannot be reached")
	if id := c.hosts[0].node.ClusterID(); id != "" {
		t.Fatalf("two of three peers created cluster %s", id)
	}
	c.hosts[2].start()
	c.commitEntry("first")
	c.waitForConvergence()
	waitUntil(t, "three healthy voters, one of them the leader", func() bool {
		leaderCount, healthyCount := 0, 0
		for _, m := range must(c.hosts[2].node.ListMembers(t.Context())) {
			if m.Leader && m.Address == c.hosts[2].node.Leader() {
				leaderCount++
			}
			if m.Voter && m.Healthy && m.AppliedIndex > 0 && m.Lag == 0 && m.Version == "1.2.3" && m.CommandVersion == 7 && m.DiskFreeBytes > 0 {
				healthyCount++
			}
		}
		return leaderCount == 1 && healthyCount == 3
	})
}

func TestWipedNodeCannotElectStaleLeader(t *testing.T) {
	c := startCluster(t, 3, Config{})
	staleFollower := c.listFollowers()[0]
	staleFollower.kill()
	c.commitEntry("acknowledged")
	upToDateHosts := c.listRunningHosts()
	upToDateHosts[0].wipe()
	upToDateHosts[1].kill()

	upToDateHosts[0].start()
	staleFollower.start()
	term := staleFollower.node.Stats().Term
	upToDateHosts[0].waitForLog("there is no leader")
	staleFollower.waitForLog("there is no leader")
	staleFollower.node.triggerLeaderCheck()
	i := slices.IndexFunc(staleFollower.node.listServers(), func(s server) bool { return s.Address == upToDateHosts[0].address })
	_, err := closeAfterHandshake(staleFollower.node.peerClient.connectToMember(t.Context(), staleFollower.node.listServers()[i], purposeRaft))
	requireError(t, err, nil, "is now node")
	if staleFollower.node.Stats().Term != term || upToDateHosts[0].node.ClusterID() != "" {
		t.Fatal("the wiped node participated in an election")
	}
	upToDateHosts[1].start()
	c.waitForConvergence("acknowledged")
}

func TestWipedFirstPeerRejoinsExistingCluster(t *testing.T) {
	c := startCluster(t, 3, Config{})
	firstPeer := c.hosts[0]
	id := firstPeer.node.ClusterID()
	firstPeer.wipe()
	firstPeer.start()
	c.waitForConvergence("first")
	if firstPeer.node.ClusterID() != id || len(firstPeer.node.listServers()) != 3 {
		t.Fatalf("the node is in cluster %s with %v", firstPeer.node.ClusterID(), firstPeer.node.listServers())
	}
}

func TestSingleNodeBootstrapRequiresNew(t *testing.T) {
	c := newCluster(t, 1, Config{})
	c.config.New = false
	requireError(t, c.hosts[0].open(), nil, "--new")
	c.config.New = true
	c.hosts[0].start()
	c.commitEntry("first")
	c.hosts[0].kill()
	c.config.New = false
	c.hosts[0].start()
	c.waitForConvergence("first")
}

func TestGrowToFiveAndShrinkToOne(t *testing.T) {
	c := startCluster(t, 1, Config{})
	for range 4 {
		c.addHost().start()
		c.commitEntry("growing")
	}
	c.waitForConvergence("growing")
	requireError(t, c.listFollowers()[0].node.RemoveMember(t.Context(), c.hosts[0].address), ErrNotLeader, "")
	for _, h := range c.hosts[:4] { // the leader is removed first
		c.removeMember(h, h.address)
		h.kill()
		c.commitEntry("shrinking")
	}
	lastHost, _ := c.waitForLeader()
	requireError(t, lastHost.node.RemoveMember(t.Context(), lastHost.node.ID()), ErrQuorumAtRisk, "no majority")
	requireError(t, lastHost.node.RemoveMember(t.Context(), "unknown-host"), ErrNoSuchMember, lastHost.address)
	c.waitForConvergence("first", "growing", "shrinking")
}

func TestRemovedNodeIsRejectedUntilWiped(t *testing.T) {
	c := startCluster(t, 3, Config{})
	removed := c.listFollowers()[0]
	c.removeMember(removed, removed.node.ID())
	removed.kill()
	removed.start()
	removed.waitForLog("was removed")
	removed.wipe()
	removed.start()
	c.waitForConvergence("first")
}

func TestRemovalThatLosesQuorumIsRejected(t *testing.T) {
	c := startCluster(t, 3, Config{})
	c.listFollowers()[0].kill()
	var err error
	waitUntil(t, "a response within one term", func() bool {
		leader, term := c.waitForLeader()
		err = leader.node.RemoveMember(t.Context(), c.listFollowers()[0].address)
		return term.ctx.Err() == nil
	})
	requireError(t, err, ErrQuorumAtRisk, "1 of 2")
	c.commitEntry("after")
}

func TestAddressChangeKeepsMembership(t *testing.T) {
	c := startCluster(t, 3, Config{})
	changeAddresses := func(hosts ...*testHost) {
		for _, h := range hosts {
			h.kill()
			h.listen()
		}
		c.config.Peers = []string{c.hosts[0].address, c.hosts[1].address, c.hosts[2].address}
		for _, h := range hosts {
			h.start()
		}
		c.commitEntry("moved")
		c.waitForConvergence("first", "moved")
	}
	listIDs := func() (ids []string) {
		for _, s := range c.hosts[0].node.listServers() {
			ids = append(ids, s.ID)
		}
		return ids
	}
	originalMembers := listIDs()
	changeAddresses(c.listFollowers()[0])
	changeAddresses(c.hosts...)
	if !slices.Equal(listIDs(), originalMembers) {
		t.Fatalf("members changed from %v to %v", originalMembers, listIDs())
	}
}

func TestJoinWithDuplicateAddressEvictsNoMember(t *testing.T) {
	c := startCluster(t, 3, Config{})
	originalMembers := c.hosts[0].node.listServers()
	c.config.Advertise = c.listFollowers()[0].address
	misconfigured := c.addHost()
	misconfigured.start()
	misconfigured.waitForLog("check --advertise")
	if actual := c.hosts[0].node.listServers(); !slices.Equal(actual, originalMembers) {
		t.Fatalf("members changed from %v to %v", originalMembers, actual)
	}
}

func TestNodeWithDifferentKeyIsRejected(t *testing.T) {
	c := startCluster(t, 1, Config{})
	c.config.Key = pki.NewKey()
	foreignHost := c.addHost()
	foreignHost.start()
	foreignHost.waitForLog(pki.ErrWrongCluster.Error())
	if actual := c.hosts[0].node.listServers(); len(actual) != 1 {
		t.Fatalf("members are %v", actual)
	}
}

func TestForeignPeerIsLogged(t *testing.T) {
	c := startCluster(t, 1, Config{})
	other := c.addHost()
	c.config.Peers = []string{other.address}
	other.start()
	waitUntil(t, "a second cluster", func() bool { return other.node.Leader() != "" })
	other.kill()
	c.config.Peers = []string{c.hosts[0].address, other.address}
	other.start()
	other.waitForLog("a listed peer is in another cluster")
	if actual := c.hosts[0].node.listServers(); len(actual) != 1 {
		t.Fatalf("members are %v", actual)
	}
}

func TestClusterMemberCannotRunStandalone(t *testing.T) {
	c := startCluster(t, 2, Config{})
	c.hosts[0].kill()
	requireError(t, tryOpenStandalone(c.hosts[0].dir), nil, "cannot run standalone")
}
