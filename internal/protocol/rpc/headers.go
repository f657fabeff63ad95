package rpc

// The metadata keys of the protocol.
const (
	// AuthorizationHeader holds "Bearer " and a token.
	AuthorizationHeader = "authorization"
	// CallHeader holds a serialized sluice.v1.Call, which makes a unary call safe to retry.
	CallHeader = "sluice-call-bin"
	// ForwardedHeader prevents a second hop on a request. On a response it tells the SDK to rediscover the
	// leader.
	ForwardedHeader = "sluice-forwarded"
)
