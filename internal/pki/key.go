// Package pki implements trust within a cluster: the cluster key, the certificates and the admin token that
// derive from it, and the URL that gives a client its addresses, its token and the expected CA.
//
// Everything derives from one key, so coordinators agree on the CA without communicating, and there are no
// certificate files to distribute or renew. The SDK imports this package, so keep its dependencies minimal.
package pki

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/atomicfile"
)

const (
	keyPrefix       = "sluice-key-1:"
	maxKeyFileBytes = 4096
)

// Key is the secret that the coordinators of one cluster share. Its holder can join and administer the
// cluster. Keys are comparable, and the zero Key means no key.
type Key struct{ secret [32]byte }

// NewKey returns a random key.
func NewKey() Key {
	var k Key
	rand.Read(k.secret[:])
	return k
}

// ReadKey reads a file that Write created. It ignores surrounding whitespace and a byte-order mark, which
// editors and secret stores add. The error for a missing file matches fs.ErrNotExist.
func ReadKey(path string) (Key, error) {
	if RedactTokens(path) != path {
		return Key{}, errors.New("expected the path of a cluster key file, got a secret; save the key in a file and pass its path")
	}
	f, err := os.Open(path)
	if err != nil {
		return Key{}, fmt.Errorf("read the cluster key: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFileBytes))
	if err != nil {
		return Key{}, fmt.Errorf("read the cluster key: %w", err)
	}
	digits, hasPrefix := strings.CutPrefix(trimBOMAndSpace(string(data)), keyPrefix)
	secret, err := hex.DecodeString(digits)
	var k Key
	if !hasPrefix || err != nil || len(secret) != len(k.secret) {
		return Key{}, fmt.Errorf("%s is not a cluster key, which is %q and 64 hex digits in UTF-8: copy the file from a coordinator again, or create one for a new cluster with `sluice cluster keygen`", path, keyPrefix)
	}
	copy(k.secret[:], secret)
	return k, nil
}

// WriteFile saves the key to path as one line of text with mode 0600. It never overwrites a file, which could
// make a cluster inaccessible: the error then matches fs.ErrExist.
func (k Key) WriteFile(path string) error {
	if err := atomicfile.WriteNewFile(path, fmt.Appendf(nil, "%s%x\n", keyPrefix, k.secret), 0o600); err != nil {
		return fmt.Errorf("write the cluster key: %w", err)
	}
	return nil
}

// DeriveSecret returns 32 secret bytes that depend only on the key and the purpose,
// and that reveal nothing about the bytes for any other purpose.
func (k Key) DeriveSecret(purpose string) []byte {
	return must(hkdf.Expand(sha256.New, k.secret[:], "sluice "+purpose, sha256.Size))
}

// AdminToken returns the token that every coordinator with this key accepts.
func (k Key) AdminToken() string { return formatToken(k.DeriveSecret("admin token")) }

// Format redacts the secret in logs and errors, for every format verb.
func (Key) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[cluster key]") }

func trimBOMAndSpace(s string) string { return strings.TrimSpace(strings.TrimPrefix(s, "\ufeff")) }

// must panics on err. It is for calls that fail only on arguments that this package never passes.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
