// Package examples holds the configuration and the made-up orders of `troupe demo`.
package examples

import (
	_ "embed" // for Sales
	"math/rand/v2"
	"strconv"
	"time"
)

// Sales is part of the demo's configuration.
//
//go:embed sales.yaml
var Sales []byte

// Fleet is the demo's too.
//
//go:embed fleet.yaml
var Fleet []byte

// Regions are those of the demo's orders.
var Regions = []string{"north", "south", "east", "west", "central", "coast", "islands", "online"}

// AppendOrder adds a made-up order of about 150 bytes, as JSON.
func AppendOrder(buf []byte, random *rand.Rand, id int64, at time.Time, region string) []byte {
	buf = strconv.AppendInt(append(buf, `{"order_id":"o`...), 1e9+id, 10)
	buf = at.UTC().AppendFormat(append(buf, `","ts":"`...), "2006-01-02T15:04:05.000Z")
	buf = append(append(buf, `","region":"`...), region...)
	buf = strconv.AppendInt(append(buf, `","customer":"c`...), 100_000+random.Int64N(100_000), 10)
	buf = strconv.AppendFloat(append(buf, `","price":`...), float64(99+random.IntN(20_000))/100, 'f', 2, 64)
	buf = strconv.AppendInt(append(buf, `,"qty":`...), 1+random.Int64N(5), 10)
	buf = strconv.AppendBool(append(buf, `,"refund":`...), random.IntN(20) == 0)
	return append(buf, `,"status":"paid"}`...)
}
