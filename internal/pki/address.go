package pki

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// DefaultPort is used for an address without a port.
const DefaultPort = "7420"

// ParseAddress returns a coordinator's address as lower-case HOST:PORT. Its errors do not quote text, which
// in a mistyped URL may be a token.
func ParseAddress(text string) (string, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), DefaultPort
	}
	if strings.HasPrefix(host, tokenPrefix) {
		return "", errors.New("it is a token, which must be followed by @ and the address")
	}
	if _, err := netip.ParseAddr(host); err != nil && !isHostName(host) {
		return "", errors.New("it does not start with a host name or an IP address")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("its port is not a number from 1 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

// IsLoopback reports whether the host in HOST:PORT is "localhost" or a loopback IP address. It does no DNS
// lookup, because the result could change before the connection is made.
func IsLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func isHostName(s string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
	return s != "" && strings.Trim(s, allowed) == ""
}
