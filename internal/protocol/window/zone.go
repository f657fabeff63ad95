package window

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// loadZone accepts only names that denote the same zone on every host.
func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("%.60q is not a time zone; write UTC or a name such as Europe/Berlin or America/New_York", name)
	}
	return zone, nil
}

// loadLocalZone loads this host's zone by its IANA name, which time.Local does not expose and a remote
// coordinator needs.
func loadLocalZone() (*time.Location, error) {
	name, isSet := os.LookupEnv("TZ")
	if !isSet {
		name, _ = os.Readlink("/etc/localtime")
	}
	name = strings.TrimPrefix(name, ":")
	if _, ianaName, found := strings.Cut(name, "zoneinfo/"); found {
		name = ianaName
	}
	if zone, err := loadZone(name); err == nil {
		return zone, nil
	}
	if time.Local.String() == "UTC" { // no zone is set, as in most containers
		return time.UTC, nil
	}
	return nil, errors.New("this machine's time zone has no known name; add one at the end, such as UTC or Europe/Berlin")
}
