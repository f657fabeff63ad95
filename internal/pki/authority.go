package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"math/big"
	"net"
	"strconv"
	"time"
)

const (
	// maxClockSkew backdates a certificate, for clients whose clocks are behind.
	maxClockSkew        = 24 * time.Hour
	certificateLifetime = 90 * 24 * time.Hour
	renewalAge          = certificateLifetime / 3
)

// authority is the cluster's CA. Its key is P-256, because browsers and the TLS
// stacks of Python's and Java's gRPC do not all accept Ed25519.
type authority struct {
	key  *ecdsa.PrivateKey
	cert *x509.Certificate
}

// Fingerprint returns the SHA-256 of the CA's public key, in hex. It is public.
func (k Key) Fingerprint() string { return computeFingerprint(k.deriveAuthority().cert) }

// CAPEM returns the CA's certificate, for clients that need a CA file. The bytes are identical on every
// node.
func (k Key) CAPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.deriveAuthority().cert.Raw})
}

func computeFingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

func (k Key) deriveAuthority() authority {
	key := k.deriveAuthorityKey()
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: "Sluice cluster " + hex.EncodeToString(k.DeriveSecret("ca name")[:6])},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never"
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	// With no source of randomness, ECDSA signs deterministically (RFC 6979).
	der := must(x509.CreateCertificate(nil, template, template, key.Public(), key))
	return authority{key, must(x509.ParseCertificate(der))}
}

// deriveAuthorityKey derives again in the one case in 2^32 where the bytes are not a P-256 scalar.
func (k Key) deriveAuthorityKey() *ecdsa.PrivateKey {
	for counter := 0; ; counter++ {
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), k.DeriveSecret("ca key "+strconv.Itoa(counter))); err == nil {
			return key
		}
	}
}

// issueCertificate creates a node's certificate for hosts. The chain includes the CA, for clients that know
// only its fingerprint.
func (a authority) issueCertificate(hosts []string, now time.Time) *tls.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Sluice coordinator"},
		NotBefore:   now.Add(-maxClockSkew),
		NotAfter:    now.Add(certificateLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{ServerName, "localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if isHostName(host) {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der := must(x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key))
	return &tls.Certificate{Certificate: [][]byte{der, a.cert.Raw}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}
