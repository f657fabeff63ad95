package raftnode

import (
	"context"
	"net"
	"time"
)

// peerConn is a connection between two nodes, which closes when its node stops.
//
// It has an idle timeout instead of a total deadline. Raft's deadline for a snapshot grows with its size,
// to hours, and its fixed deadline for an append fails on a slow link.
type peerConn struct {
	net.Conn
	socket        net.Conn // the connection beneath TLS, if any
	ctx           context.Context
	stopAutoClose func() bool
	idleTimeout   time.Duration // zero disables it
}

func newPeerConn(ctx context.Context, conn, socket net.Conn) *peerConn {
	stopAutoClose := context.AfterFunc(ctx, func() { socket.Close() })
	return &peerConn{Conn: conn, socket: socket, ctx: ctx, stopAutoClose: stopAutoClose, idleTimeout: handshakeTimeout}
}

func (c *peerConn) computeDeadline() time.Time {
	if c.idleTimeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(c.idleTimeout)
}

func (c *peerConn) Read(b []byte) (int, error) {
	if err := c.SetReadDeadline(c.computeDeadline()); err != nil {
		return 0, err
	}
	return c.Conn.Read(b)
}

// Write fails as soon as the node stops, which stableStore relies on.
func (c *peerConn) Write(b []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, ErrClosed
	}
	if err := c.SetWriteDeadline(c.computeDeadline()); err != nil {
		return 0, err
	}
	if socket, ok := c.socket.(*coalescingConn); ok {
		return socket.writeCoalesced(c.Conn, b)
	}
	return c.Conn.Write(b)
}

// Close skips the TLS close_notify alert, which can block for seconds. Messages are self-delimiting.
func (c *peerConn) Close() error {
	c.stopAutoClose()
	return c.socket.Close()
}

// coalescingConn buffers the writes of a TLS connection, which would otherwise make one system call for
// each 16 KiB record. Like a Raft connection, it is not safe for concurrent use.
type coalescingConn struct {
	net.Conn
	isBuffering bool
	buffer      []byte
}

func (c *coalescingConn) Write(b []byte) (int, error) {
	if !c.isBuffering {
		return c.Conn.Write(b)
	}
	c.buffer = append(c.buffer, b...)
	return len(b), nil
}

// writeCoalesced writes b to tlsConn, which wraps c, and sends the resulting records in one write.
func (c *coalescingConn) writeCoalesced(tlsConn net.Conn, b []byte) (int, error) {
	c.isBuffering, c.buffer = true, c.buffer[:0]
	n, err := tlsConn.Write(b)
	c.isBuffering = false
	if err == nil {
		_, err = c.Conn.Write(c.buffer)
	}
	return n, err
}
