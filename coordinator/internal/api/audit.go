package api

import (
	"fmt"
	"log/slog"
	"path"
	"strings"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/internal/pki"
)

// auditedFields identify what a request acts on. None holds a record or a job's arguments.
var auditedFields = []protoreflect.Name{"id", "name", "node", "agent", "role", "queues", "kind", "route", "file_name", "force", "prune", "dry_run"}

// logAudit logs an administrative call, whether or not it was allowed. The request may be nil.
func logAudit(logger *slog.Logger, caller *authz.Caller, method string, request any, err error) {
	if authz.Permissions[method].Kind != authz.Audited {
		return
	}
	attributes := []any{"token", caller.Name, "call", path.Base(method), "outcome", status.Code(err).String()}
	if request, ok := request.(proto.Message); ok {
		message := request.ProtoReflect()
		for _, name := range auditedFields {
			if field := message.Descriptor().Fields().ByName(name); field != nil && message.Has(field) {
				attributes = append(attributes, string(name), fmt.Sprintf("%.200s", pki.RedactTokens(formatField(field, message.Get(field)))))
			}
		}
	}
	logger.Info("audit", attributes...)
}

func formatField(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch {
	case field.IsList():
		items := make([]string, value.List().Len())
		for i := range items {
			items[i] = value.List().Get(i).String()
		}
		return strings.Join(items, ",")
	case field.Enum() != nil:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return string(known.Name())
		}
	case field.Message() != nil:
		return value.Message().Get(field.Message().Fields().ByName("name")).String()
	}
	return value.String()
}
