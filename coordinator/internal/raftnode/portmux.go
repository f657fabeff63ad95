package raftnode

// Raft and clients share one port. With TLS, a peer requests peerProtocol through ALPN, and must present a
// certificate derived from the cluster key. Without TLS, the first byte distinguishes them: a peer's
// handshake request is a JSON object.

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/pki"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	peerProtocol     = "sluice-raft/1"
	handshakeTimeout = 10 * time.Second
)

type portMux struct {
	ctx                context.Context
	logger             *slog.Logger
	listener           net.Listener
	serverTLS, peerTLS *tls.Config // nil if insecure
	clientConns        *connQueue
}

func newPortMux(ctx context.Context, c *Config) (_ *portMux, err error) {
	p := &portMux{ctx: ctx, logger: c.Logger, listener: c.Listener}
	if c.Listener == nil {
		p.clientConns = newConnQueue(ctx, stringAddr(c.Advertise))
		return p, nil
	}
	p.clientConns = newConnQueue(ctx, c.Listener.Addr())
	if c.Insecure {
		return p, nil
	}
	hostname, _ := os.Hostname()
	hosts := append([]string{hostname}, c.Hosts...)
	for _, address := range append([]string{c.Advertise, c.Listener.Addr().String()}, c.Peers...) {
		host, _, _ := net.SplitHostPort(address)
		hosts = append(hosts, host)
	}
	slices.Sort(hosts)
	p.serverTLS = c.Key.NewServerTLSConfig(slices.Compact(hosts))
	if c.CertFile != "" || c.KeyFile != "" {
		if p.serverTLS, err = pki.WithCertificate(p.serverTLS, c.CertFile, c.KeyFile, c.Logger); err != nil {
			return nil, err
		}
	}
	p.peerTLS = c.Key.NewPeerTLSConfig()
	p.peerTLS.NextProtos = []string{peerProtocol}
	p.serverTLS.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, peerProtocol) {
			return p.peerTLS, nil
		}
		return nil, nil
	}
	return p, nil
}

// serve accepts connections until the node stops. Each handshake runs on its own goroutine, so that a slow
// one blocks no other.
func (p *portMux) serve(handlePeerConn func(*peerConn)) {
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	context.AfterFunc(p.ctx, func() { p.listener.Close() })
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			if p.ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
				return
			}
			p.logger.Warn("cannot accept a connection", "error", err) // such as EMFILE
			backoff.Sleep(p.ctx, 250*time.Millisecond)
			continue
		}
		handshakes.Go(func() {
			switch wrapped, isPeer, err := p.classifyConn(conn); {
			case err != nil:
				p.logger.Debug("handshake failed", "from", conn.RemoteAddr(), "error", err)
				conn.Close()
			case isPeer:
				handlePeerConn(newPeerConn(p.ctx, wrapped, conn))
			default:
				p.clientConns.enqueue(wrapped)
			}
		})
	}
}

func (p *portMux) classifyConn(conn net.Conn) (wrapped net.Conn, isPeer bool, err error) {
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if p.serverTLS == nil {
		firstByte := make([]byte, 1)
		_, err := io.ReadFull(conn, firstByte)
		return &peekedConn{conn, firstByte}, firstByte[0] == '{', err
	}
	tlsConn := tls.Server(conn, p.serverTLS)
	err = tlsConn.Handshake()
	return tlsConn, tlsConn.ConnectionState().NegotiatedProtocol == peerProtocol, err
}

// dial connects to another node's port as a peer.
func (p *portMux) dial(ctx context.Context, address string) (*peerConn, error) {
	if p.peerTLS == nil && !pki.IsLoopback(address) {
		return nil, errors.New("--insecure allows only loopback addresses")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if p.peerTLS == nil {
		return newPeerConn(p.ctx, conn, conn), nil
	}
	conn = &coalescingConn{Conn: conn}
	tlsConn := tls.Client(conn, p.peerTLS)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return newPeerConn(p.ctx, tlsConn, conn), nil
}

// peekedConn replays the byte that classifyConn read.
type peekedConn struct {
	net.Conn
	peeked []byte
}

func (c *peekedConn) Read(b []byte) (int, error) {
	if len(c.peeked) == 0 {
		return c.Conn.Read(b)
	}
	n := copy(b, c.peeked)
	c.peeked = c.peeked[n:]
	return n, nil
}

// connQueue is a listener for connections that were accepted elsewhere.
type connQueue struct {
	ctx    context.Context
	cancel context.CancelFunc
	addr   net.Addr
	conns  chan net.Conn
}

func newConnQueue(ctx context.Context, addr net.Addr) *connQueue {
	q := &connQueue{addr: addr, conns: make(chan net.Conn)}
	q.ctx, q.cancel = context.WithCancel(ctx)
	return q
}

func (q *connQueue) enqueue(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.ctx.Done():
		conn.Close()
	}
}

func (q *connQueue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (q *connQueue) Close() error   { q.cancel(); return nil }
func (q *connQueue) Addr() net.Addr { return q.addr }

type stringAddr string

func (stringAddr) Network() string  { return "tcp" }
func (a stringAddr) String() string { return string(a) }
