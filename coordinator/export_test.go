package coordinator

import "time"

// SetPurgeInterval overrides defaultPurgeInterval.
func (c *Config) SetPurgeInterval(interval time.Duration) { c.purgeInterval = interval }
