package pki

import (
	"testing"
	"time"
)

func TestSealedTokenIsBoundToKeyPurposeAndLifetime(t *testing.T) {
	key, token, now := NewKey(), NewToken(), time.Unix(1_800_000_000, 0)
	link := key.Sealer().Seal(SignInLink, token, now)
	if actual, ok := key.Sealer().Open(SignInLink, link, now.Add(9*time.Minute)); actual != token || !ok {
		t.Errorf("got %q, %v; expected the token", actual, ok)
	}
	for name, c := range map[string]struct {
		key      Key
		purpose  Purpose
		text     string
		openTime time.Time
	}{
		"expired":         {key, SignInLink, link, now.Add(10 * time.Minute)},
		"as a cookie":     {key, Cookie, link, now},
		"another cluster": {NewKey(), SignInLink, link, now},
		"truncated":       {key, SignInLink, link[:len(link)-4], now},
		"empty":           {key, SignInLink, "", now},
	} {
		if _, ok := c.key.Sealer().Open(c.purpose, c.text, c.openTime); ok {
			t.Errorf("%s: it opened", name)
		}
	}
}
