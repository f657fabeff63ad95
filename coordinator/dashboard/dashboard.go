// Package dashboard enables the web dashboard in a program that embeds a coordinator. It is a separate package so
// that other programs link neither the pages nor the file readers and writers that uploads and downloads use.
package dashboard

import (
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/web"
)

// New returns the value for [coordinator.Config.Dashboard]. The node serves the dashboard on
// [coordinator.Config.HTTP], and [coordinator.Coordinator.SignInLink] returns a link to it.
func New() coordinator.Dashboard { return web.New }
