package main

import (
	"fmt"
	"html"
)

type bar struct {
	workload, engine string
	speed            float64
}

// chart draws events per CPU-second as an SVG.
func chart(bars []bar) []byte {
	const left, width, height = 230, 400, 16
	colours := map[string]string{"Troupe": "#2563eb", "Flink": "#94a3b8", "Kafka Streams": "#cbd5e1"}
	most, y := 1.0, 28
	for _, b := range bars {
		most = max(most, b.speed)
	}
	var body []byte
	for i, b := range bars {
		if i == 0 || b.workload != bars[i-1].workload {
			y += height
			body = fmt.Appendf(body, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, y+12, html.EscapeString(b.workload))
		}
		length := int(width * b.speed / most)
		body = fmt.Appendf(body, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/><text x="%d" y="%d">%.2f %s</text>`+"\n",
			left, y, max(length, 1), height-2, colours[b.engine], left+length+6, y+12, b.speed/1e6, b.engine)
		y += height
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="740" height="%d" font-family="sans-serif" font-size="12" fill="#0f172a">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="24" font-size="14" font-weight="bold">Million events per CPU-second, Kafka to Kafka, exactly once</text>
%s</svg>
`, y+height, left, body)
}

// series is one way of admitting, at each of the overloads.
type series struct {
	name   string
	points [2][]float64 // the share of capacity that was useful, and the p99 in seconds
}

func (s *series) add(output, p99MS float64) {
	s.points[0], s.points[1] = append(s.points[0], output), append(s.points[1], p99MS/1000)
}

// overloadChart draws useful output and delay side by side.
func overloadChart(lines []series) []byte {
	const top, height, step = 50, 180, 90
	svg := []byte(`<svg xmlns="http://www.w3.org/2000/svg" width="740" height="300" font-family="sans-serif" font-size="12" fill="#0f172a">` + "\n" + `<rect width="100%" height="100%" fill="white"/>` + "\n")
	for panel, title := range []string{"Useful output, as a share of capacity", "p99 of accepted requests, in seconds"} {
		left, most := 50+370*panel, []float64{1.5, 6}[panel]
		svg = fmt.Appendf(svg, `<text x="%d" y="28" font-size="14" font-weight="bold">%s</text>`+"\n", left, title)
		for i, load := range overloads {
			y := top + height - i*height/3
			svg = fmt.Appendf(svg, `<path d="M%d %dh%d" stroke="#e2e8f0"/><text x="%d" y="%d" text-anchor="end">%.3g</text><text x="%d" y="%d" text-anchor="middle">%v× load</text>`+"\n",
				left, y, 3*step, left-8, y+4, most*float64(i)/3, left+i*step, top+height+20, load)
		}
		for i, line := range lines {
			colour, points := []string{"#2563eb", "#d97706", "#94a3b8"}[i], ""
			for x, v := range line.points[panel] {
				points += fmt.Sprintf("%d,%.0f ", left+x*step, top+height*(1-v/most))
			}
			if svg = fmt.Appendf(svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2.5"/>`+"\n", points, colour); panel == 0 {
				svg = fmt.Appendf(svg, `<text x="%d" y="284" fill="%s" font-weight="bold">%s</text>`+"\n", left+150*i, colour, line.name)
			}
		}
	}
	return append(svg, "</svg>\n"...)
}
