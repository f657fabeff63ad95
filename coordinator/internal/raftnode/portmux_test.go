package raftnode

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/sluice/sluice/internal/pki"
)

func TestIdleHandshakeDoesNotBlockSharedPort(t *testing.T) {
	t.Parallel()
	for _, isInsecure := range []bool{false, true} {
		t.Run(fmt.Sprint("insecure=", isInsecure), func(t *testing.T) {
			c := startCluster(t, 1, Config{Insecure: isInsecure})
			h := c.hosts[0]
			idleConn := must(net.Dial("tcp", h.address))
			defer idleConn.Close()
			clientConn := must(net.Dial("tcp", h.address))
			defer clientConn.Close()
			if !isInsecure {
				config := pki.URL{Fingerprint: c.config.Key.Fingerprint()}.NewTLSConfig()
				config.NextProtos = []string{"h2"}
				clientConn = tls.Client(clientConn, config)
			}
			must(io.WriteString(clientConn, "PRI *"))
			serverConn := must(h.node.GetClientListener().Accept())
			defer serverConn.Close()
			if actual := must(io.ReadAll(io.LimitReader(serverConn, 5))); string(actual) != "PRI *" {
				t.Fatalf("read %q", actual)
			}
			if !isInsecure && serverConn.(*tls.Conn).ConnectionState().NegotiatedProtocol != "h2" {
				t.Fatal("h2 was not negotiated")
			}

			requireNoError(t, h.node.GetClientListener().Close())
			c.addHost().start()
			c.waitForConvergence("first")
		})
	}
}

func TestPeerConnectionRequiresClusterKey(t *testing.T) {
	c := startCluster(t, 1, Config{})
	config := pki.URL{Fingerprint: c.config.Key.Fingerprint()}.NewTLSConfig()
	config.NextProtos = []string{peerProtocol}
	conn := tls.Client(must(net.Dial("tcp", c.hosts[0].address)), config)
	defer conn.Close()
	_ = writeMessage(conn, handshakeRequest{Purpose: purposeStatus})
	var response handshakeResponse
	if err := readMessage(conn, &response); err == nil {
		t.Fatalf("a client without the cluster key received %+v", response)
	}
}

func TestInvalidAddressesAreRejected(t *testing.T) {
	t.Parallel()
	key := pki.NewKey()
	for text, config := range map[string]Config{
		"only loopback": {Insecure: true, Peers: []string{"db.example:7420"}},
		"--advertise":   {Key: key, Advertise: "0.0.0.0:7420", Peers: []string{"127.0.0.1:1"}},
		"its port":      {Key: key, Peers: []string{"127.0.0.1:port"}},
		"cluster key":   {},
	} {
		config.Listener = newConnQueue(context.Background(), stringAddr("127.0.0.1:1"))
		requireError(t, config.normalize(), nil, text)
	}
}
