package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// A proxyNetwork runs a TCP proxy for each coordinator, so that a test can partition or delay connections without root.
type proxyNetwork struct {
	ctx        context.Context
	goroutines sync.WaitGroup

	mu       sync.Mutex
	pids     map[int]int // by node; agents are numbered after coordinators
	getDelay func(trafficPath) time.Duration
}

// A trafficPath is one direction of a connection that server accepted. Its fields are node indexes.
type trafficPath struct{ from, to, server int }

const (
	externalClient = -1        // the test itself, or a command that it runs
	partitionDelay = time.Hour // blocks traffic until the fault is reverted
)

// setDelayFunc sets the function that returns each path's delay. Nil disables delays.
func (n *proxyNetwork) setDelayFunc(getDelay func(trafficPath) time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.getDelay = getDelay
}

func (n *proxyNetwork) setNodePID(node, pid int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pids[node] = pid
}

// runProxy forwards a listener's connections to a node until the network's context ends.
func (n *proxyNetwork) runProxy(listener net.Listener, serverNode int, address string) {
	context.AfterFunc(n.ctx, func() { listener.Close() })
	for {
		clientConn, err := listener.Accept()
		if err != nil {
			return
		}
		n.goroutines.Go(func() {
			defer clientConn.Close()
			getClientNode := sync.OnceValue(func() int { return n.findDialingNode(clientConn) })
			serverConn, err := net.Dial("tcp", address)
			if err != nil {
				return
			}
			ctx, disconnect := context.WithCancel(n.ctx)
			defer disconnect()
			defer serverConn.Close()
			for source, writer := range map[net.Conn]delayedWriter{
				clientConn: {ctx, n, func() trafficPath { return trafficPath{getClientNode(), serverNode, serverNode} }, serverConn},
				serverConn: {ctx, n, func() trafficPath { return trafficPath{serverNode, getClientNode(), serverNode} }, clientConn},
			} {
				n.goroutines.Go(func() {
					defer disconnect()
					_, _ = io.Copy(writer, source) // either side may disconnect at any time
				})
			}
			<-ctx.Done()
		})
	}
}

// findDialingNode returns the node that opened conn, by searching each process's file descriptors for the socket. This
// is slow under load, so it is called only while a delay function is set.
func (n *proxyNetwork) findDialingNode(conn net.Conn) int {
	socketTable, _ := os.ReadFile("/proc/net/tcp")
	endpoints := fmt.Sprintf(":%04X 0100007F:%04X ", conn.RemoteAddr().(*net.TCPAddr).Port, conn.LocalAddr().(*net.TCPAddr).Port)
	_, row, _ := strings.Cut(string(socketTable), endpoints)
	const inodeColumn = 6
	columns := strings.Fields(row[:min(len(row), 150)])
	n.mu.Lock()
	pids := maps.Clone(n.pids)
	n.mu.Unlock()
	for node, pid := range pids {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			if target, _ := os.Readlink(file); len(columns) > inodeColumn && target == "socket:["+columns[inodeColumn]+"]" {
				return node
			}
		}
	}
	return externalClient
}

// A delayedWriter forwards one direction of a connection. As with TCP during a partition, data is delayed but never
// lost.
type delayedWriter struct {
	ctx         context.Context
	network     *proxyNetwork
	getPath     func() trafficPath
	destination io.Writer
}

func (w delayedWriter) Write(data []byte) (int, error) {
	for startTime := time.Now(); w.ctx.Err() == nil && time.Since(startTime) < w.getDelay(); {
		time.Sleep(pollInterval)
	}
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.destination.Write(data)
}

func (w delayedWriter) getDelay() time.Duration {
	w.network.mu.Lock()
	getDelay := w.network.getDelay
	w.network.mu.Unlock()
	if getDelay == nil {
		return 0
	}
	return getDelay(w.getPath())
}
