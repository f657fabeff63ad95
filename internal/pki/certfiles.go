package pki

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// WithCertificate returns a copy of a ServerTLS configuration that presents the certificate in certFile to
// every client except those that request ServerName. Changed files take effect at the next handshake. While
// they are invalid, as between the writes of a renewal, the last valid pair stays in use.
func WithCertificate(server *tls.Config, certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	files := &certificateFiles{certFile: certFile, keyFile: keyFile}
	if _, err := files.loadCertificate(); err != nil {
		return nil, err
	}
	config := server.Clone()
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if hello.ServerName == ServerName {
			return server.GetCertificate(hello)
		}
		cert, err := files.loadCertificate()
		if err != nil {
			logger.Warn("still serving the previous certificate", "error", err)
		}
		return cert, nil
	}
	return config, nil
}

type certificateFiles struct {
	certFile, keyFile string

	mu              sync.Mutex
	certPEM, keyPEM []byte // as last read, valid or not
	lastValid       *tls.Certificate
}

// loadCertificate returns the last valid pair, and an error once for each invalid change. It compares
// content, because a replaced symlink or a copy can preserve the modification time and size.
func (c *certificateFiles) loadCertificate() (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	certPEM, certErr := os.ReadFile(c.certFile)
	keyPEM, keyErr := os.ReadFile(c.keyFile)
	if c.lastValid != nil && bytes.Equal(certPEM, c.certPEM) && bytes.Equal(keyPEM, c.keyPEM) {
		return c.lastValid, nil
	}
	c.certPEM, c.keyPEM = certPEM, keyPEM
	if err := errors.Join(certErr, keyErr); err != nil {
		return c.lastValid, fmt.Errorf("read the certificate and its key: %w", err)
	}
	cert, err := tls.X509KeyPair([]byte(trimBOMAndSpace(string(certPEM))), []byte(trimBOMAndSpace(string(keyPEM))))
	if err != nil {
		return c.lastValid, fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", c.certFile, c.keyFile, err)
	}
	c.lastValid = &cert
	return c.lastValid, nil
}
