package pki

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
)

const scheme = "sluice://"

// A URL contains everything that a client needs to connect to a cluster:
//
//	sluice://TOKEN@host1:7420,host2:7420?ca=FINGERPRINT
//	sluice://127.0.0.1:7420?insecure=true
type URL struct {
	Token       string
	Addresses   []string // each HOST:PORT
	Fingerprint string   // of the cluster's CA; if empty, the system's roots are trusted
	Insecure    bool     // no TLS; loopback only
}

// ParseURL parses a URL. Its errors quote no part of text, because a typo can put the token anywhere in it.
func ParseURL(text string) (URL, error) {
	u, err := parseURL(trimBOMAndSpace(text))
	if err != nil {
		return URL{}, fmt.Errorf("invalid cluster URL: %w; expected %sTOKEN@HOST:%s?ca=FINGERPRINT, as in a coordinator's admin.url", err, scheme, DefaultPort)
	}
	return u, nil
}

func parseURL(text string) (u URL, err error) {
	remainder, ok := strings.CutPrefix(text, scheme)
	if !ok {
		return u, errors.New("it does not start with " + scheme)
	}
	remainder, query, _ := strings.Cut(remainder, "?")
	if token, hosts, hasToken := strings.Cut(remainder, "@"); hasToken {
		if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return u, errors.New("the token contains a space, a line break or a character that is not ASCII")
		}
		u.Token, remainder = token, hosts
	}
	for i, field := range strings.Split(strings.TrimSuffix(remainder, "/"), ",") {
		address, err := ParseAddress(field)
		if err != nil {
			return u, fmt.Errorf("address %d: %w", i+1, err)
		}
		u.Addresses = append(u.Addresses, address)
	}
	if err := u.parseOptions(query); err != nil {
		return u, err
	}
	for i, address := range u.Addresses {
		if u.Insecure && !IsLoopback(address) {
			return u, fmt.Errorf("address %d is not loopback, which insecure=true requires", i+1)
		}
	}
	return u, nil
}

func (u *URL) parseOptions(query string) error {
	options, err := url.ParseQuery(query)
	if err != nil {
		return errors.New("the part after ? is not NAME=VALUE pairs")
	}
	for name, values := range options {
		if name != "ca" && name != "insecure" || len(values) > 1 {
			return errors.New("the only options are ca and insecure, once each")
		}
	}
	if options.Has("ca") {
		u.Fingerprint = strings.ToLower(options.Get("ca"))
		if sum, err := hex.DecodeString(u.Fingerprint); err != nil || len(sum) != sha256.Size {
			return errors.New("ca is not 64 hex digits, so it may have been truncated")
		}
	}
	if options.Has("insecure") {
		if u.Insecure, err = strconv.ParseBool(options.Get("insecure")); err != nil {
			return errors.New("insecure is neither true nor false")
		}
	}
	if u.Insecure && u.Fingerprint != "" {
		return errors.New("it has both ca and insecure=true")
	}
	return nil
}

// String returns the URL with its token. Messages use Redacted.
func (u URL) String() string {
	text := strings.Join(u.Addresses, ",")
	if u.Token != "" {
		text = u.Token + "@" + text
	}
	if u.Insecure {
		text += "?insecure=true"
	} else if u.Fingerprint != "" {
		text += "?ca=" + u.Fingerprint
	}
	return scheme + text
}

// Redacted returns the URL with its token hidden.
func (u URL) Redacted() string {
	if u.Token != "" {
		u.Token = "xxxxx"
	}
	return u.String()
}

// LogValue hides the token from log/slog.
func (u URL) LogValue() slog.Value { return slog.StringValue(u.Redacted()) }

// NewTLSConfig returns the configuration for dialling any of the addresses, or nil for an insecure URL. With a
// fingerprint, its ServerName is set and must reach the server unchanged, and a server of another cluster
// causes ErrWrongCluster.
func (u URL) NewTLSConfig() *tls.Config {
	switch {
	case u.Insecure:
		return nil
	case u.Fingerprint != "":
		return newPinnedTLSConfig(u.Fingerprint)
	default:
		return &tls.Config{MinVersion: tls.VersionTLS12}
	}
}
