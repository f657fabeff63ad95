// Package rpc holds the gRPC conventions that the SDK and the coordinator share: the codec, headers and field encodings.
package rpc

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// Codec is gRPC's protobuf codec with a buffer pool for each power of two. The default pool has no size
// between 32 KiB and 1 MiB, so it zeroes 1 MiB to carry one chunk, and its sizes can be changed only for a
// user's entire process.
type Codec struct{}

var bufferPool = mem.NewTieredBufferPool(4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20, 2<<20, 4<<20)

// Name returns the name of the default codec, so peers see no difference.
func (Codec) Name() string { return "proto" }

// Marshal encodes a proto.Message.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	message, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", v)
	}
	size, options := proto.Size(message), proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := options.Marshal(message)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	buffer := bufferPool.Get(size)
	if _, err := options.MarshalAppend((*buffer)[:0], message); err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, bufferPool)}, nil
}

// Unmarshal decodes into a proto.Message.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	message, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protobuf message", v)
	}
	buffer := data.MaterializeToBuffer(bufferPool)
	defer buffer.Free()
	return proto.Unmarshal(buffer.ReadOnlyData(), message)
}
