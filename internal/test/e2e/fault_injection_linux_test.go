package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/localcluster"
)

// faultCountVariable sets the number of faults to inject into each of a three-node and a five-node cluster. If it is
// unset, a three-node cluster gets each kind of fault once.
const faultCountVariable = "SLUICE_FAULTS"

// After each fault, this many leases must be granted before the next.
const leasesPerFault = 10

// The agent of each partitioned queue is killed once in this many faults, so that its leases expire during one.
const faultsPerKeyAgentKill = 5

// A faultFunc injects a fault into the coordinator at targetIndex, a minority that starts at it, or an agent. It
// returns a function that reverts the fault.
type faultFunc func(c *faultCluster, targetIndex int) (revert func())

var faultsByName = map[string]faultFunc{
	"kill":    applyToMinority(killCoordinator),
	"suspend": applyToMinority(func(c *faultCluster, node int) func() { return c.suspendProcess(c.cluster.Coordinators[node].Process) }),
	"kill all": func(c *faultCluster, _ int) func() {
		for _, node := range c.cluster.Coordinators {
			_ = node.Signal(os.Kill) // startCoordinator waits for its exit
		}
		return c.startAllCoordinators
	},
	"wipe": func(c *faultCluster, targetIndex int) func() {
		c.requireNoError(c.cluster.Coordinators[targetIndex].Wipe())
		return func() { c.startCoordinator(targetIndex) }
	},
	"fill a disk": func(c *faultCluster, targetIndex int) func() {
		c.fillDisks(c.cluster.Coordinators[targetIndex : targetIndex+1])
		return func() { c.startCoordinator(targetIndex) }
	},
	"fill every disk": func(c *faultCluster, _ int) func() {
		c.fillDisks(c.cluster.Coordinators)
		return c.startAllCoordinators
	},

	"partition": newDelayFault(partitionDelay, func(c *faultCluster, path trafficPath, targetIndex int) bool {
		return c.isBetweenCoordinators(path) && c.isInMinority(path.from, targetIndex) != c.isInMinority(path.to, targetIndex)
	}),
	"block outbound": newDelayFault(partitionDelay, func(c *faultCluster, path trafficPath, targetIndex int) bool {
		return c.isBetweenCoordinators(path) && path.from == targetIndex
	}),
	"block inbound": newDelayFault(partitionDelay, func(c *faultCluster, path trafficPath, targetIndex int) bool {
		return c.isBetweenCoordinators(path) && path.to == targetIndex
	}),
	"firewall": newDelayFault(partitionDelay, func(_ *faultCluster, path trafficPath, targetIndex int) bool { return path.server == targetIndex }),
	"high latency": newDelayFault(150*time.Millisecond, func(_ *faultCluster, path trafficPath, targetIndex int) bool {
		return path.from == targetIndex || path.to == targetIndex
	}),

	"suspend agent": applyToBusyAgent((*faultCluster).suspendAgent),
	"kill agent": applyToBusyAgent(func(c *faultCluster, agent int) func() {
		c.agents[agent].Kill()
		return func() {
			c.requireNoError(c.agents[agent].Restart())
			c.network.setNodePID(len(c.listenAddresses)+agent, c.agents[agent].Pid())
		}
	}),
	"partition agent": applyToBusyAgent(newDelayFault(partitionDelay, func(c *faultCluster, path trafficPath, agent int) bool {
		return path.from == len(c.listenAddresses)+agent || path.to == len(c.listenAddresses)+agent
	})),
}

func killCoordinator(c *faultCluster, node int) func() {
	c.cluster.Coordinators[node].Kill()
	return func() { c.startCoordinator(node) }
}

func applyToMinority(inject faultFunc) faultFunc {
	return func(c *faultCluster, targetIndex int) func() {
		var reverts []func()
		for node := range c.listenAddresses {
			if c.isInMinority(node, targetIndex) {
				reverts = append(reverts, inject(c, node))
			}
		}
		return func() {
			for _, revert := range reverts {
				revert()
			}
		}
	}
}

// applyToBusyAgent injects a fault into an agent whose handlers are blocked. The fault lasts until the other agent has
// executed one of the blocked records.
func applyToBusyAgent(inject faultFunc) faultFunc {
	return func(c *faultCluster, targetIndex int) func() {
		agent := targetIndex % len(c.agents)
		blockedIndex, unblock := c.executions.blockAgent(agent)
		revert := inject(c, agent)
		return func() {
			c.executions.waitForReassignment(blockedIndex)
			unblock()
			revert()
		}
	}
}

// newDelayFault delays the traffic on each path for which isAffected returns true. Reverting it waits until at least
// one write has been delayed.
func newDelayFault(delay time.Duration, isAffected func(c *faultCluster, path trafficPath, targetIndex int) bool) faultFunc {
	return func(c *faultCluster, targetIndex int) func() {
		var hasDelayed atomic.Bool
		c.network.setDelayFunc(func(path trafficPath) time.Duration {
			if !isAffected(c, path, targetIndex) {
				return 0
			}
			hasDelayed.Store(true)
			return delay
		})
		return func() {
			c.waitUntil("a proxy to delay a write", hasDelayed.Load)
			c.network.setDelayFunc(nil)
		}
	}
}

func TestFaultInjection(t *testing.T) {
	t.Parallel()
	faultCount, err := strconv.Atoi(cmp.Or(os.Getenv(faultCountVariable), strconv.Itoa(len(faultsByName))))
	if err != nil {
		t.Fatalf("%s: %v", faultCountVariable, err)
	}
	for _, nodeCount := range []int{3, 5} {
		t.Run(fmt.Sprint(nodeCount, " coordinators"), func(t *testing.T) {
			if nodeCount == 5 && os.Getenv(faultCountVariable) == "" {
				t.Skip("make soak runs this")
			}
			t.Parallel()
			c := newFaultCluster(t, nodeCount, testTimeout+time.Duration(faultCount)*30*time.Second)
			c.random = rand.New(rand.NewPCG(uint64(nodeCount), uint64(faultCount)))
			workload := c.startFaultWorkload(c.executions)
			keyWorkloads := []*keyWorkload{workload.startKeyWorkload(newOrderedQueueSpec()), workload.startKeyWorkload(newLimitedQueueSpec())}
			kinds := slices.Sorted(maps.Keys(faultsByName))
			for i := range faultCount {
				if i%len(kinds) == 0 {
					c.random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
				}
				if index := i % faultsPerKeyAgentKill; index < len(keyWorkloads) {
					keyWorkloads[index].killAndRestartAgent()
				}
				c.injectFault(kinds[i%len(kinds)], workload)
			}
			workload.stopAndVerify()
			for _, keys := range keyWorkloads {
				keys.drainQueue()
			}
			for _, keys := range keyWorkloads {
				keys.checkExecutions()
			}
			c.checkReplicasAreEqual()
			t.Logf("%d faults, %v", faultCount, workload)
		})
	}
}

// A faultCluster is a cluster whose coordinators connect to each other through proxies.
type faultCluster struct {
	*testEnv
	network         *proxyNetwork
	listenAddresses []string
	agents          []*localcluster.Process
	executions      *executionLog
	// Seeded by the node and fault counts, so fault kinds, targets and durations are reproducible. Timing is not.
	random *rand.Rand
}

func newFaultCluster(t *testing.T, nodeCount int, timeout time.Duration) *faultCluster {
	c := &faultCluster{testEnv: newTestEnv(t, 0)}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), timeout)
	c.network = &proxyNetwork{ctx: c.ctx, pids: map[int]int{}}
	t.Cleanup(func() {
		cancel()
		c.network.goroutines.Wait()
	})
	c.cluster = &localcluster.Cluster{Shell: c.Shell}
	for i := range nodeCount {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.requireNoError(err)
		// Each node has a dedicated loopback address, so that no other test binds its port while it is down.
		address := net.JoinHostPort(fmt.Sprintf("127.0.%d.%d", nodeCount, i+1), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
		c.listenAddresses = append(c.listenAddresses, address)
		c.cluster.Coordinators = append(c.cluster.Coordinators, &localcluster.Coordinator{Address: listener.Addr().String(), Dir: filepath.Join(c.Dir, fmt.Sprint("node", i))})
		c.network.goroutines.Go(func() { c.network.runProxy(listener, i, address) })
	}
	c.runSluice("cluster", "keygen", "--out", "cluster.key")
	c.startAllCoordinators()
	first := c.cluster.Coordinators[0]
	c.requireNoError(first.WaitUntil(c.ctx, func() error {
		url, err := os.ReadFile(filepath.Join(first.Dir, "admin.url"))
		c.URL = strings.TrimSpace(string(url))
		return err
	}))
	c.cluster.Client = must(client.Connect(c.URL))
	t.Cleanup(func() { c.cluster.Client.Close() })
	c.requireNoError(c.cluster.WaitUntilHealthy(c.ctx))
	c.executions = newExecutionLog(c.testEnv)
	for i := range 2 {
		c.agents = append(c.agents, c.startAgent("tasks", append([]string{"--lease", "2s"}, getHeartbeatWorkerArgs(i)...)...))
		c.network.setNodePID(nodeCount+i, c.agents[i].Pid())
	}
	return c
}

func (c *faultCluster) isInMinority(node, first int) bool {
	n := len(c.listenAddresses)
	return (node-first+n)%n < n/2
}

func (c *faultCluster) isBetweenCoordinators(path trafficPath) bool {
	return min(path.from, path.to) > externalClient && max(path.from, path.to) < len(c.listenAddresses)
}

func (c *faultCluster) startAllCoordinators() {
	for i := range c.listenAddresses {
		c.startCoordinator(i)
	}
}

func (c *faultCluster) startCoordinator(i int) {
	var peers []string
	for _, node := range c.cluster.Coordinators {
		peers = append(peers, node.Address)
	}
	node := c.cluster.Coordinators[i]
	if node.Process != nil {
		node.Kill()
	}
	cmd := c.Command(context.Background(), "coordinator", "--data", node.Dir, "--listen", c.listenAddresses[i], "--advertise", node.Address,
		"--http", "off", "--cluster-key", "cluster.key", "--peers", strings.Join(peers, ","))
	logFile, err := os.OpenFile(node.Dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.requireNoError(err)
	c.t.Cleanup(func() { logFile.Close() })
	cmd.Stderr = io.MultiWriter(logFile) // forces a pipe, so that FillDisk does not truncate the log
	node.Process, err = localcluster.Spawn(cmd, logFile.Name())
	c.requireNoError(err)
	c.t.Cleanup(node.Kill)
	c.network.setNodePID(i, cmd.Process.Pid)
}

func (c *faultCluster) suspendProcess(p *localcluster.Process) (resume func()) {
	c.requireNoError(p.Suspend())
	return func() { c.requireNoError(p.Resume()) }
}

// suspendAgent suspends only the agent's process. Its workers continue, as they would during a stall.
func (c *faultCluster) suspendAgent(agent int) (revert func()) {
	startTime, resume := time.Now(), c.suspendProcess(c.agents[agent])
	return func() {
		c.executions.waitForHeartbeat("a stale execution to finish", len(c.executions.heartbeats), func(h heartbeat) bool {
			return h.AgentIndex == agent && !h.IsBlocked
		})
		resume()
		c.executions.suspensions = append(c.executions.suspensions, agentSuspension{agent, startTime, time.Now()})
	}
}

// fillDisks returns once a majority of nodes have logged a failed write.
func (c *faultCluster) fillDisks(nodes []*localcluster.Coordinator) {
	countWriteErrors := func(node *localcluster.Coordinator) int {
		return strings.Count(string(must(os.ReadFile(node.Dir+".log"))), syscall.EFBIG.Error())
	}
	initialErrorCounts := map[*localcluster.Coordinator]int{}
	for _, node := range nodes {
		initialErrorCounts[node] = countWriteErrors(node)
		c.requireNoError(node.FillDisk(c.random.Uint64N(16 << 10)))
	}
	c.waitUntil("coordinators to log a write error", func() bool {
		maps.DeleteFunc(initialErrorCounts, func(node *localcluster.Coordinator, n int) bool { return countWriteErrors(node) > n })
		return 2*len(initialErrorCounts) < len(nodes)
	})
}

// injectFault applies a fault for a random duration, reverts it, and waits for progress. At least half of the faults
// target the leader.
func (c *faultCluster) injectFault(kind string, workload *faultWorkload) {
	targetIndex, minDuration := c.random.IntN(len(c.listenAddresses)), time.Duration(c.random.Int64N(int64(2*time.Second)))
	if c.random.IntN(2) == 0 {
		targetIndex = slices.Index(c.cluster.Coordinators, c.findLeader())
	}
	c.t.Logf("%s: node %d, for at least %v", kind, targetIndex, minDuration.Round(time.Millisecond))
	durationElapsed := time.After(minDuration)
	revert := faultsByName[kind](c, targetIndex)
	<-durationElapsed
	revert()
	initialLeaseCount, initialHeartbeatCount := workload.leaseCount.Load(), len(c.executions.readHeartbeats())
	c.requireNoError(c.cluster.WaitUntilHealthy(c.ctx))
	c.waitUntil("callers and agents to make progress", func() bool {
		return workload.leaseCount.Load() >= initialLeaseCount+leasesPerFault && len(c.executions.readHeartbeats()) > initialHeartbeatCount
	})
}

func (c *faultCluster) checkReplicasAreEqual() {
	for _, agent := range c.agents {
		agent.Kill()
	}
	c.stopAndCompareReplicas(c.startAllCoordinators)
}
