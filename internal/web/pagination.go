package web

import (
	"github.com/sluice/sluice/internal/notation"
)

// pageSize is the maximum number of items on a page. A page makes one API call with bounded work; if that returns no
// items, page.js requests the next page.
const pageSize = 50

// formatNextPageURL returns the current query with pageToken as its page, or "" if pageToken is empty.
func (rc *requestContext) formatNextPageURL(pageToken string) string {
	if pageToken == "" {
		return ""
	}
	query := rc.r.URL.Query()
	query.Set("page", pageToken)
	return "?" + query.Encode()
}

// parseEnumFilter returns the value with the given name, or nil (no filter) if name is empty.
func parseEnumFilter[E ~int32](enum notation.Enum[E], name string) ([]E, error) {
	if name == "" {
		return nil, nil
	}
	value, err := enum.Parse(name)
	return []E{value}, err
}
