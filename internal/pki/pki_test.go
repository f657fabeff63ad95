package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/atomicfile"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkPrivateMode(t *testing.T, path string) {
	t.Helper()
	if mode := must(os.Stat(path)).Mode(); runtime.GOOS != "windows" && mode != 0o600 {
		t.Errorf("%s has mode %v", path, mode)
	}
}

// Every deployed admin.url and ca.pem depends on these values.
func TestKeyDerivationIsStable(t *testing.T) {
	key := Key{[32]byte{1, 2, 3}}
	actual := fmt.Sprintf("%s %s %x", key.AdminToken(), key.Fingerprint(), HashToken(string(key.CAPEM())))
	if expected := "slt_30b085d1be265b0dfb6ae87bcfdd229e7b978a77 e98d24b46fc19ef36af96cc844aa27d0bde1306afcce3e8ecabcba45a5d002c1 7ef8317913ea5241e7d4eab461b7c77cc786c0cf8cd03b4cb85743e741c56c19"; actual != expected {
		t.Errorf("got %s", actual)
	}
}

func TestKeyFileParsingAndNoOverwrite(t *testing.T) {
	key, path := NewKey(), filepath.Join(t.TempDir(), "cluster.key")
	if _, err := ReadKey(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	requireNoError(t, key.WriteFile(path))
	checkPrivateMode(t, path)
	if err := NewKey().WriteFile(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("writing again gave %v", err)
	}
	line := strings.TrimSpace(string(must(os.ReadFile(path))))
	for _, text := range []string{line, line + "\r\n", "\ufeff" + line + "\n\n", "  " + line} {
		requireNoError(t, os.WriteFile(path, []byte(text), 0o600))
		if actual, err := ReadKey(path); actual != key {
			t.Errorf("%q: read another key, with error %v", text, err)
		}
	}
	for _, text := range []string{"", line[:len(line)-2], line + "00", line + "\n" + line, "hunter2"} {
		requireNoError(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := ReadKey(path); err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), line[20:40]) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestSecretsAreRedactedInLogs(t *testing.T) {
	key := Key{[32]byte{0xab, 0xab}}
	u := URL{Token: NewToken(), Addresses: []string{"a:1"}}
	var output bytes.Buffer
	slog.New(slog.NewTextHandler(&output, nil)).Info("", "url", u, "key", key)
	fmt.Fprintf(&output, "%v %x %#v %s", key, key, key, u.Redacted())
	for _, secret := range []string{u.Token, "171 171", "abab", "0xab"} {
		if strings.Contains(output.String(), secret) {
			t.Errorf("%q shows %q", &output, secret)
		}
	}
}

func TestParseURL(t *testing.T) {
	ca := NewKey().Fingerprint()
	for text, expected := range map[string]URL{
		"sluice://t@a:1,b:2?ca=" + ca:                             {"t", []string{"a:1", "b:2"}, ca, false},
		"\ufeff sluice://t@A/?ca=" + strings.ToUpper(ca) + "\r\n": {"t", []string{"a:7420"}, ca, false},
		"sluice://t@[::1],[fe80::1]:9":                            {"t", []string{"[::1]:7420", "[fe80::1]:9"}, "", false},
		"sluice://127.0.0.1:7420,localhost?insecure=true":         {"", []string{"127.0.0.1:7420", "localhost:7420"}, "", true},
	} {
		for _, text := range []string{text, expected.String()} {
			if actual, err := ParseURL(text); err != nil || !reflect.DeepEqual(actual, expected) {
				t.Errorf("%q gave %#v, %v", text, actual, err)
			}
		}
	}
}

func TestURLErrorsNameCauseAndOmitToken(t *testing.T) {
	token, ca := NewToken(), NewKey().Fingerprint()
	for text, cause := range map[string]string{
		"TOKEN":                                     "does not start",
		"https://TOKEN@a":                           "does not start",
		"sluice://TOKEN":                            "is a token",
		"sluice://TOKEN:7420":                       "is a token",
		"sluice://a@TOKEN":                          "is a token",
		"sluice://TOKEN@":                           "address 1",
		"sluice://TOKEN@a,,b":                       "address 2",
		"sluice://a:TOKEN":                          "port",
		"sluice://TOKEN@a:70000":                    "port",
		"sluice://TOKEN\n@a":                        "line break",
		"sluice://a?TOKEN":                          "only options",
		"sluice://a?ca=%TOKEN":                      "NAME=VALUE",
		"sluice://TOKEN@a?ca=":                      "64 hex digits",
		"sluice://TOKEN@a?ca=" + ca[:60]:            "64 hex digits",
		"sluice://localhost?insecure=TOKEN":         "neither",
		"sluice://localhost?insecure=1&ca=" + ca:    "both",
		"sluice://localhost,example.com?insecure=1": "address 2 is not loopback",
	} {
		_, err := ParseURL(strings.ReplaceAll(text, "TOKEN", token))
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), token[6:]) {
			t.Errorf("%q gave %v, expected %q", text, err, cause)
		}
	}
}

// runHandshake returns the errors of both ends.
func runHandshake(client, server *tls.Config) error {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	serverErr := make(chan error)
	go func() {
		conn := tls.Server(must(listener.Accept()), server)
		err := conn.Handshake()
		conn.Close()
		serverErr <- err
	}()
	conn := tls.Client(must(net.Dial("tcp", listener.Addr().String())), client)
	defer conn.Close()
	_, err := io.Copy(io.Discard, conn)
	return errors.Join(err, <-serverErr)
}

func newClientConfig(key Key, name string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(key.CAPEM())
	return &tls.Config{RootCAs: roots, ServerName: name}
}

func newServerConfig(cert *tls.Certificate) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{*cert}}
}

func TestClientsTrustOnlyTheirCluster(t *testing.T) {
	key, otherKey := NewKey(), NewKey()
	server := key.NewServerTLSConfig([]string{"a.example", "192.0.2.1", "", "büro"})
	for _, name := range []string{"a.example", "192.0.2.1", "localhost", "127.0.0.1", "::1"} {
		requireNoError(t, runHandshake(newClientConfig(key, name), server))
	}
	if runHandshake(newClientConfig(key, "b.example"), server) == nil {
		t.Error("the certificate is valid for a name that it was not given")
	}

	pinnedConfig := URL{Fingerprint: key.Fingerprint()}.NewTLSConfig()
	requireNoError(t, runHandshake(pinnedConfig, server))
	requireNoError(t, runHandshake(pinnedConfig, newServerConfig(key.deriveAuthority().issueCertificate(nil, time.Now().AddDate(5, 0, 0))))) // clock skew
	forgedChain := otherKey.deriveAuthority().issueCertificate(nil, time.Now())
	forgedChain.Certificate[1] = key.deriveAuthority().cert.Raw
	for _, foreignServer := range []*tls.Config{otherKey.NewServerTLSConfig(nil), newServerConfig(forgedChain)} {
		if err := runHandshake(pinnedConfig, foreignServer); !errors.Is(err, ErrWrongCluster) {
			t.Errorf("a server with another key returned %v", err)
		}
	}
	unpinnedConfig := URL{}.NewTLSConfig()
	unpinnedConfig.ServerName = "localhost"
	if runHandshake(unpinnedConfig, server) == nil {
		t.Error("the system's roots accept the cluster's CA")
	}
}

func TestPeerTLSRequiresKeyOnBothEnds(t *testing.T) {
	key := NewKey()
	requireNoError(t, runHandshake(key.NewPeerTLSConfig(), key.NewPeerTLSConfig()))
	foreignPeer := NewKey().NewPeerTLSConfig()
	foreignPeer.VerifyConnection = nil
	for _, client := range []*tls.Config{foreignPeer, URL{Fingerprint: key.Fingerprint()}.NewTLSConfig()} {
		if runHandshake(client, key.NewPeerTLSConfig()) == nil {
			t.Error("a caller without the key was accepted")
		}
	}
}

func TestNodeCertificateIsRenewedBeforeExpiry(t *testing.T) {
	node, now := &nodeCertificate{authority: NewKey().deriveAuthority()}, time.Now()
	if first := node.getCertificate(now); node.getCertificate(now.Add(time.Hour)) != first {
		t.Error("it was renewed within an hour")
	}
	for _, days := range []int{20, 40, 89, 400, -400} {
		checkTime := now.AddDate(0, 0, days)
		if leaf := node.getCertificate(checkTime).Leaf; checkTime.Before(leaf.NotBefore) || checkTime.AddDate(0, 1, 0).After(leaf.NotAfter) {
			t.Errorf("on day %d it is valid from %v to %v", days, leaf.NotBefore, leaf.NotAfter)
		}
	}
}

func TestCustomCertificateReloadsAndKeepsPinning(t *testing.T) {
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	writeCertificate := func(issuer Key) {
		cert := issuer.deriveAuthority().issueCertificate([]string{"a.example"}, time.Now())
		requireNoError(t, atomicfile.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), 0o600))
		requireNoError(t, atomicfile.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))}), 0o600))
	}
	key, first, second, logger := NewKey(), NewKey(), NewKey(), slog.New(slog.DiscardHandler)
	if _, err := WithCertificate(key.NewServerTLSConfig(nil), certFile, keyFile, logger); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing files gave %v", err)
	}
	writeCertificate(first)
	server := must(WithCertificate(key.NewServerTLSConfig(nil), certFile, keyFile, logger))
	requireNoError(t, runHandshake(newClientConfig(first, "a.example"), server))
	requireNoError(t, runHandshake(URL{Fingerprint: key.Fingerprint()}.NewTLSConfig(), server))
	requireNoError(t, os.WriteFile(certFile, []byte("partial renewal"), 0o600))
	requireNoError(t, runHandshake(newClientConfig(first, "a.example"), server))
	writeCertificate(second)
	requireNoError(t, runHandshake(newClientConfig(second, "a.example"), server))
}
