// Package codec converts the state machine's protobuf messages to and from their stored bytes.
// It panics on failure, because a replica that continued without its state would diverge.
package codec

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Encode returns the deterministic encoding of message, so that all replicas store the same bytes.
func Encode(message proto.Message) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", message, err))
	}
	return data
}

// Decode parses data into message, and returns message.
func Decode[M proto.Message](data []byte, message M) M {
	PanicIfCorrupt(proto.Unmarshal(data, message))
	return message
}

// PanicIfCorrupt panics unless err, the result of parsing a stored value, is nil.
func PanicIfCorrupt(err error) {
	if err != nil {
		panic(fmt.Sprintf("the stored state is corrupt: %v", err))
	}
}
