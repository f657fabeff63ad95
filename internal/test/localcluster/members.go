package localcluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice/sluice/internal/pki"
)

func (c *Cluster) spawnCoordinator(dir, address, httpAddress string, membershipFlags ...string) (*Coordinator, error) {
	p, err := c.Spawn(append([]string{"coordinator", "--data", dir, "--listen", address, "--http", httpAddress}, membershipFlags...)...)
	if err != nil {
		return nil, err
	}
	node := &Coordinator{Process: p, Address: address, HTTP: httpAddress, Dir: dir}
	c.Coordinators = append(c.Coordinators, node)
	return node, nil
}

// Join starts an additional coordinator on dir, at a new address. The cluster must have started with several nodes.
func (c *Cluster) Join(dir string) (*Coordinator, error) {
	addresses, err := FreeAddresses(2)
	if err != nil {
		return nil, err
	}
	var peers []string
	for _, node := range c.Coordinators {
		peers = append(peers, node.Address)
	}
	return c.spawnCoordinator(dir, addresses[0], addresses[1], "--cluster-key", "cluster.key", "--peers", strings.Join(append(peers, addresses[0]), ","))
}

// RemoveCoordinator kills a coordinator, and removes it from Coordinators.
func (c *Cluster) RemoveCoordinator(node *Coordinator) {
	node.Kill()
	c.Coordinators = slices.DeleteFunc(c.Coordinators, func(other *Coordinator) bool { return other == node })
}

// FindFollower returns a coordinator other than the leader.
func (c *Cluster) FindFollower(ctx context.Context) (*Coordinator, error) {
	leader, err := c.FindLeader(ctx)
	if err != nil {
		return nil, err
	}
	return c.Coordinators[(slices.Index(c.Coordinators, leader)+1)%len(c.Coordinators)], nil
}

// Stop sends SIGTERM, and returns an error unless the coordinator exits with status 0.
func (n *Coordinator) Stop(ctx context.Context) error {
	if err := n.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return n.Wait(ctx)
}

// Wipe kills the coordinator and deletes its data.
func (n *Coordinator) Wipe() error {
	n.Kill()
	return os.RemoveAll(n.Dir)
}

// WaitUntilReady returns once the coordinator is a voter, has a leader and has caught up with its log.
func (n *Coordinator) WaitUntilReady(ctx context.Context) error {
	return n.WaitUntil(ctx, func() error {
		_, err := Get(ctx, n.HTTP, "/readyz")
		return err
	})
}

// Get returns the body of an HTTP GET, and an error unless its status is 200.
func Get(ctx context.Context, address, path string) (string, error) {
	return getWithHeader(ctx, address, path, http.Header{})
}

func getWithHeader(ctx context.Context, address, path string, header http.Header) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return "", err
	}
	request.Header, request.Close = header, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// GetMetric returns the value of series, which must include all of its labels.
func (c *Cluster) GetMetric(ctx context.Context, node *Coordinator, series string) (float64, error) {
	url, err := pki.ParseURL(c.URL)
	if err != nil {
		return 0, err
	}
	page, err := getWithHeader(ctx, node.HTTP, "/metrics", http.Header{"Authorization": {"Bearer " + url.Token}})
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", node.Address, series)
}
