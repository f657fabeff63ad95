package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
)

const (
	// tokenPrefix lets people and secret scanners recognise a token.
	tokenPrefix = "slt_"
	tokenBytes  = 20
)

// NewToken returns a random token that needs no quoting in a URL or a shell.
func NewToken() string {
	var secret [tokenBytes]byte
	rand.Read(secret[:])
	return formatToken(secret[:])
}

// HashToken returns the stored form of a token. Tokens are random, so a salt or a slow hash would add no
// security.
func HashToken(token string) [32]byte { return sha256.Sum256([]byte(token)) }

// DeriveToken returns a token that depends only on the key and label, so every coordinator derives the same
// one.
func (k Key) DeriveToken(label string) string {
	return formatToken(k.DeriveSecret("token for " + label))
}

var secretPattern = regexp.MustCompile(`(` + tokenPrefix + `|` + keyPrefix + `)[0-9a-f]{8,}`)

// RedactTokens returns text with every token and cluster key redacted.
func RedactTokens(text string) string { return secretPattern.ReplaceAllString(text, "${1}...") }

func formatToken(secret []byte) string { return tokenPrefix + hex.EncodeToString(secret[:tokenBytes]) }
