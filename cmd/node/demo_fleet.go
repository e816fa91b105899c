package main

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"troupe/client"
	"troupe/codecs/jt808"
	"troupe/internal/sim"
)

// The made-up sites, as longitude and latitude, and their size in degrees.
var sites = []struct {
	name     string
	lon, lat float64
}{{"North quarry", 117.190, 34.262}, {"Ring road", 117.212, 34.255}, {"Depot", 117.197, 34.245}}

const siteSize = 0.005

var machineKinds = []string{"Excavator", "Loader", "Crane", "Dumper", "Roller"}

func machineID(i int) string { return strconv.Itoa(10_000_001_000 + i) }

// driveMachines enrols some machines and connects them, and one more that is in no registry.
func driveMachines(ctx context.Context, node *client.Client, address string, count int) {
	if count == 0 {
		return
	}
	for i, site := range sites {
		fence := fmt.Sprintf(`{"type":"Feature","properties":{"radius_m":520},"geometry":{"type":"Point","coordinates":[%f,%f]}}`, site.lon, site.lat)
		if w, s, e, n := site.lon-1.2*siteSize, site.lat-0.9*siteSize, site.lon+1.2*siteSize, site.lat+0.9*siteSize; i < 2 {
			fence = fmt.Sprintf(`{"type":"Polygon","coordinates":[[[%f,%f],[%f,%[2]f],[%[3]f,%f],[%[1]f,%[4]f]]]}`, w, s, e, n)
		}
		_ = node.Call(ctx, http.MethodPut, "/admin/fences/sites/"+url.PathEscape(site.name), []byte(fence), &struct{}{}) // the node logs why its log is away
	}
	// In a cluster, each node has machines of its own, whose code nobody else knows.
	first, code := int(crc32.ChecksumIEEE([]byte(node.URL()))%9000)*100_000, cryptorand.Text()
	list := []byte("device,auth_code,name,site\n")
	for i := range count {
		list = fmt.Appendf(list, "%s,%s,%s %d,%s\n", machineID(first+i), code, machineKinds[i%len(machineKinds)], i+1, sites[i%len(sites)].name)
	}
	_ = node.Call(ctx, http.MethodPost, "/admin/devices", list, &struct{}{})
	for i := range count + 1 {
		m := &machine{number: i, id: machineID(first + i), phase: rand.Float64() * 2 * math.Pi, reach: 0.15 + 0.6*rand.Float64()}
		if i < count {
			m.code = code
		}
		go func() {
			for time.Sleep(rand.N(time.Second)); ctx.Err() == nil; time.Sleep(3 * time.Second) {
				_ = m.drive(ctx, address) // it connects again
			}
		}()
	}
}

type machine struct {
	number       int
	id, code     string
	phase, reach float64
}

func (m *machine) drive(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	t := sim.NewTracker(conn, m.id)
	if m.code == "" {
		if err := t.Send(jt808.Register, make([]byte, 37)); err != nil {
			return err
		}
		answer, err := t.Receive()
		if err != nil || len(answer.Body) <= 3 {
			return err
		}
		m.code = string(answer.Body[3:])
	}
	if err := t.Call(jt808.Authenticate, []byte(m.code)); err != nil {
		return err
	}
	for next := time.Now(); ctx.Err() == nil; {
		if now := time.Now(); !now.Before(next) {
			next, err = next.Add(time.Second), t.Send(jt808.Location, m.location(now))
			if now.Unix()%2 == 0 {
				err = cmp.Or(err, t.Send(jt808.CAN, m.engine(now)))
			}
		}
		if err = cmp.Or(err, t.SetReadDeadline(next), m.obey(t)); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		err = nil
	}
	return nil
}

func (m *machine) obey(t *sim.Tracker) error {
	f, err := t.Receive()
	serial := binary.BigEndian.AppendUint16(nil, f.Serial)
	switch {
	case err != nil || f.ID == jt808.ServerAnswer:
		return err
	case f.ID == jt808.Locate:
		return t.Send(jt808.Located, append(serial, m.location(time.Now())...))
	}
	return t.Send(jt808.DeviceAnswer, append(binary.BigEndian.AppendUint16(serial, f.ID), 0))
}

// location goes round the site. The first machine goes too wide.
func (m *machine) location(now time.Time) []byte {
	site, reach, turn := sites[m.number%len(sites)], m.reach*siteSize, m.phase+float64(now.UnixMilli())/1000/(25+60*m.reach)
	if m.number == 0 {
		reach = 1.5 * siteSize
	}
	heading := int(math.Mod(360-math.Mod(turn*180/math.Pi, 360), 360))
	fuel := 1200 + 37*m.number%900
	return sim.Location(now, site.lat+0.8*reach*math.Sin(turn), site.lon+reach*math.Cos(turn), 8+20*m.reach, heading, 0x02, 2, byte(fuel>>8), byte(fuel), 0x31, 1, 11)
}

// engine runs hot, on the second machine, for most of every two minutes.
func (m *machine) engine(now time.Time) []byte {
	coolant := 84 + m.number%9
	if m.number == 1 && now.Unix()%120 < 90 {
		coolant = 109
	}
	return sim.Engine(now, 1500+int(400*math.Sin(m.phase+float64(now.Unix())/9)), coolant)
}
