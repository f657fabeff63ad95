package pki

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/binary"
	"time"
)

// A Sealer encrypts a token with an expiry time, for use where a plain token would be unsafe: a link that
// is logged, or a cookie, which a browser sends to every port of the host. Any coordinator can open what
// another has sealed.
type Sealer struct{ aead cipher.AEAD }

// A Purpose separates the uses of sealed tokens: text sealed for one does not open for another.
type Purpose struct {
	name     string
	Lifetime time.Duration
}

// The purposes that the dashboard uses.
var (
	SignInLink = Purpose{"link", 10 * time.Minute}
	Cookie     = Purpose{"cookie", 12 * time.Hour}
)

// SignInPath is the path of a sign-in link, without the sealed token that follows it.
const SignInPath = "/signin?ticket="

// Sealer returns the cluster's sealer.
func (k Key) Sealer() Sealer {
	block, _ := aes.NewCipher(k.DeriveSecret("dashboard")) // fails only for a key of another length
	aead, _ := cipher.NewGCMWithRandomNonce(block)         // fails only for another cipher
	return Sealer{aead}
}

// Seal encrypts token until now plus purpose.Lifetime. The result needs no escaping in a URL or a cookie.
func (s Sealer) Seal(purpose Purpose, token string, now time.Time) string {
	plaintext := append(binary.BigEndian.AppendUint64(nil, uint64(now.Add(purpose.Lifetime).Unix())), token...)
	return base64.RawURLEncoding.EncodeToString(s.aead.Seal(nil, nil, plaintext, []byte(purpose.name)))
}

// Open returns the token in text. ok is false if text was modified, has expired or is from another cluster.
func (s Sealer) Open(purpose Purpose, text string, now time.Time) (token string, ok bool) {
	ciphertext, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return "", false
	}
	plaintext, err := s.aead.Open(nil, nil, ciphertext, []byte(purpose.name))
	if err != nil || now.Unix() >= int64(binary.BigEndian.Uint64(plaintext)) {
		return "", false
	}
	return string(plaintext[8:]), true
}
