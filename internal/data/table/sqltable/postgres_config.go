package sqltable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// parsePostgresConfig parses a libpq URL. pgx sends every unknown option to
// the server as a setting, so libpq's other client options are removed and applied here.
// pgconn.Connect2 supports some of them, but rejects server settings and the system's root certificates by default.
func parsePostgresConfig(url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err == nil && filepath.IsAbs(config.Host) {
		// With hostaddr and no host, libpq uses TCP and TLS, where pgx has chosen the default socket.
		if addresses := getHostAddresses(config); addresses != "" {
			separator := map[bool]string{true: "&", false: "?"}[strings.Contains(url, "?")]
			config, err = pgx.ParseConfig(url + separator + "host=" + addresses)
		}
	}
	if err != nil { // its message includes the URL
		return nil, cmp.Or(errors.Unwrap(err), errInvalidURL)
	}
	hostAddresses := getHostAddresses(config)
	settings := config.RuntimeParams
	takeOption := func(name string) string {
		defer delete(settings, name)
		return settings[name]
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	settings["application_name"] = cmp.Or(settings["application_name"], takeOption("fallback_application_name"), "sluice")
	settings["client_encoding"] = "UTF8"
	if takeOption("gssencmode") == "require" {
		return nil, errors.New("gssencmode=require is not supported; encrypt the connection with sslmode=verify-full")
	}
	takeOption("sslcompression") // no supported server implements compression

	dialer, err := newKeepAliveDialer(takeOption)
	if err != nil {
		return nil, err
	}
	config.DialFunc = dialer.DialContext
	if takeOption("hostaddr"); hostAddresses != "" {
		return config, setHostAddresses(config, strings.Split(hostAddresses, ","))
	}
	return config, nil
}

func getHostAddresses(config *pgx.ConnConfig) string {
	return cmp.Or(config.RuntimeParams["hostaddr"], os.Getenv("PGHOSTADDR"))
}

func newKeepAliveDialer(takeOption func(name string) string) (dialer *net.Dialer, err error) {
	parseOption := func(name, defaultValue string) int {
		value, parseErr := strconv.Atoi(cmp.Or(takeOption(name), defaultValue))
		if parseErr != nil {
			err = fmt.Errorf("the URL option %s must be an integer", name)
		}
		return value
	}
	// A KeepAlive of -1 leaves probes off unless KeepAliveConfig enables them.
	dialer = &net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   parseOption("keepalives", "1") != 0,
		Idle:     time.Duration(parseOption("keepalives_idle", "0")) * time.Second,
		Interval: time.Duration(parseOption("keepalives_interval", "0")) * time.Second,
		Count:    parseOption("keepalives_count", "0"),
	}}
	return dialer, err
}

// setHostAddresses resolves each host to its address from hostaddr. TLS still verifies the host name.
func setHostAddresses(config *pgx.ConnConfig, addresses []string) error {
	addressByHost := map[string]string{config.Host: addresses[0]}
	for _, fallback := range config.Fallbacks { // one for each further host and TLS mode
		if _, isKnown := addressByHost[fallback.Host]; !isKnown {
			addressByHost[fallback.Host] = addresses[min(len(addressByHost), len(addresses)-1)]
		}
	}
	if len(addressByHost) != len(addresses) {
		return fmt.Errorf("the URL option hostaddr has %d addresses for %d hosts; specify one for each host", len(addresses), len(addressByHost))
	}
	lookupHost := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		return lookupHost(ctx, cmp.Or(addressByHost[host], host))
	}
	return nil
}
