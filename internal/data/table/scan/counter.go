package scan

import (
	"io"
	"sync/atomic"
)

// A Counter counts the bytes that are read from a stream. Bytes is safe for concurrent use.
type Counter struct {
	io.Reader
	Bytes atomic.Int64
}

func (c *Counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.Bytes.Add(int64(n))
	return n, err
}
