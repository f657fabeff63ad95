package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"time"
)

// ServerName is the name that a client requests (SNI) when it pins the cluster's CA. A node responds to it
// with the cluster's certificate, even if it presents a custom certificate to other clients.
const ServerName = "cluster.sluice.internal"

// ErrWrongCluster means that the peer does not have the expected cluster key.
var ErrWrongCluster = errors.New("the certificate is not from this cluster's key")

// NewServerTLSConfig returns the configuration with which a node serves clients. Its certificate is valid for
// loopback and for hosts (names or IP addresses, without ports), and is renewed automatically.
func (k Key) NewServerTLSConfig(hosts []string) *tls.Config {
	node := &nodeCertificate{authority: k.deriveAuthority(), hosts: hosts}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"h2"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return node.getCertificate(time.Now()), nil },
	}
}

// NewPeerTLSConfig returns the configuration for both ends of a connection between
// coordinators. Each end must prove that it holds the key.
func (k Key) NewPeerTLSConfig() *tls.Config {
	node := &nodeCertificate{authority: k.deriveAuthority()}
	config := newPinnedTLSConfig(computeFingerprint(node.authority.cert))
	config.ClientAuth = tls.RequireAnyClientCert // VerifyConnection checks it
	config.SessionTicketsDisabled = true
	config.DynamicRecordSizingDisabled = true
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return node.getCertificate(time.Now()), nil }
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return node.getCertificate(time.Now()), nil
	}
	return config
}

func newPinnedTLSConfig(expectedFingerprint string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		ServerName:         ServerName,
		InsecureSkipVerify: true, // the roots are not known in advance; VerifyConnection verifies instead
		VerifyConnection:   func(s tls.ConnectionState) error { return verifyPinnedChain(s.PeerCertificates, expectedFingerprint) },
	}
}

// verifyPinnedChain accepts a chain whose leaf was signed by the CA with expectedFingerprint. Names and
// dates are not checked: the holder of a node's private key also has the CA's, so they would protect
// nothing, and clock skew or an address behind NAT would disconnect a node.
func verifyPinnedChain(chain []*x509.Certificate, expectedFingerprint string) error {
	if len(chain) != 2 || computeFingerprint(chain[1]) != expectedFingerprint {
		return ErrWrongCluster
	}
	if err := chain[0].CheckSignatureFrom(chain[1]); err != nil {
		return fmt.Errorf("%w: %w", ErrWrongCluster, err)
	}
	return nil
}

// nodeCertificate issues a certificate on first use, and renews it after renewalAge.
type nodeCertificate struct {
	authority authority
	hosts     []string

	mu      sync.Mutex
	current *tls.Certificate
}

func (n *nodeCertificate) getCertificate(now time.Time) *tls.Certificate {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.current == nil || now.Before(n.current.Leaf.NotBefore) || now.Sub(n.current.Leaf.NotBefore) > renewalAge {
		n.current = n.authority.issueCertificate(n.hosts, now)
	}
	return n.current
}
