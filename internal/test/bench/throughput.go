package main

import (
	"context"
	"log"

	"github.com/sluice/sluice/internal/workload"
)

// measureSDKThroughput returns the rate of the `sluice bench` workload on three new coordinators,
// from submit to last outcome.
func (b *bench) measureSDKThroughput(ctx context.Context, recordCount int, hasResults bool) (float64, error) {
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (float64, error) {
		timing, err := workload.Run(ctx, c.Client, workload.Config{Records: int64(recordCount), Results: hasResults})
		if err == nil {
			log.Print(sprintf("  Sluice, %d records: submit %.0f/s, work %.0f/s", recordCount, computeRate(recordCount, timing.Submit), computeRate(recordCount, timing.Work)))
		}
		return computeRate(recordCount, timing.Submit+timing.Work), err
	})
}

func (b *bench) measureThroughput(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	sluiceRate, err := b.measureSDKThroughput(ctx, recordCount, false)
	if err != nil {
		return nil, err
	}
	defaultSyncPeer, err := b.measureNATSThroughput(ctx, standardShape, recordCount, false)
	if err != nil {
		return nil, err
	}
	syncAlwaysPeer, err := b.measureNATSThroughput(ctx, standardShape, recordCount, true)
	return []measurement{
		{label: sprintf("%d records, SDK, 3 coordinators, submit to last outcome", recordCount), unit: perSecond, value: sluiceRate, peer: defaultSyncPeer, minRatio: 10},
		{label: "the same", unit: perSecond, value: sluiceRate, peer: syncAlwaysPeer},
	}, err
}

func (b *bench) compareWithRedis(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	sluiceRate, err := b.measureSDKThroughput(ctx, recordCount, false)
	if err != nil {
		return nil, err
	}
	p, err := b.measureRedisThroughput(ctx, recordCount)
	return []measurement{{label: sprintf("%d records, SDK, 3 coordinators", recordCount), unit: perSecond, value: sluiceRate, peer: p, minRatio: 4}}, err
}

func (b *bench) measureThroughputWithResults(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	sluiceRate, err := b.measureSDKThroughput(ctx, recordCount, true)
	if err != nil {
		return nil, err
	}
	p, err := b.measureNATSThroughput(ctx, standardShape, recordCount, false)
	p.name += ", with no results"
	return []measurement{{label: sprintf("%d records, each with a 100-byte result", recordCount), unit: perSecond, value: sluiceRate, peer: p, minRatio: 5}}, err
}
