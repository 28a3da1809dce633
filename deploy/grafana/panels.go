package main

import (
	"strconv"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/statetimeline"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

var source = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

const (
	linkLegend     = "{{link}} ({{from}} → {{to}})"
	reportedLegend = "{{link}} at {{site}}"
)

func query(id int, expr string) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId(string(rune('A' + id))).Datasource(source).Expr(expr)
}

// scale is one colour throughout, or green and then that colour from a limit on.
func scale(colour string, limit ...float64) *dashboard.ThresholdsConfigBuilder {
	steps := []dashboard.Threshold{{Color: colour}}
	if len(limit) > 0 {
		steps = []dashboard.Threshold{{Color: "green"}, {Color: colour, Value: &limit[0]}}
	}
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(steps)
}

// headline shows the figure of this moment: a sparkline's last point would outlive the sidecars.
func headline(title, description, unit, expr string) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(description).Unit(unit).Span(4).Height(4).
		Datasource(source).WithTarget(query(0, expr).Instant()).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		GraphMode(common.BigValueGraphModeNone).ColorMode(common.BigValueColorModeValue).Thresholds(scale("blue"))
}

type line struct{ legend, expr string }

func chart(title, description, unit string, lines ...line) *timeseries.PanelBuilder {
	panel := timeseries.NewPanelBuilder().Title(title).Description(description).Unit(unit).Span(8).Height(8).
		Datasource(source).Min(0).FillOpacity(10).ShowPoints(common.VisibilityModeNever).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	for i, l := range lines {
		panel.WithTarget(query(i, l.expr).Range().LegendFormat(l.legend))
	}
	return panel
}

func (r ranking) names() []dashboard.ValueMapping {
	names := make(map[string]dashboard.ValueMappingResult)
	for i, value := range r.values {
		names[strconv.Itoa(i+1)] = dashboard.ValueMappingResult{Text: &value, Color: new(colours[value])}
	}
	return []dashboard.ValueMapping{{ValueMap: &dashboard.ValueMap{Type: dashboard.MappingTypeValueToText, Options: names}}}
}

func timeline(title, description string, r ranking, l line) *statetimeline.PanelBuilder {
	return statetimeline.NewPanelBuilder().Title(title).Description(description).Span(8).Height(8).
		Datasource(source).WithTarget(query(0, l.expr).Range().LegendFormat(l.legend)).
		Mappings(r.names()).MergeValues(true).ShowValue(common.VisibilityModeAuto).PerPage(20).FillOpacity(80).
		// Under the default scheme of thresholds, the timeline would show ranges in place of the names.
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdFixed).FixedColor("text")).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(false))
}

type column struct{ title, unit, expr string }

// linkTable has a row for each link: its health, its state and then the columns, sorted by the first of those.
func linkTable(columns ...column) *table.PanelBuilder {
	panel := table.NewPanelBuilder().Title("Links").Span(24).Height(9).Datasource(source).Filterable(true).
		SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(columns[0].title).Desc(true)})
	titles := map[string]string{"link": "Link", "from": "From", "to": "To", "namespace": "Namespace"}
	for i, c := range append([]column{{"Health", "none", healths.worst()}, {"State", "none", states.worst()}}, columns...) {
		panel.WithTarget(query(i, c.expr).Instant().Format(prometheus.PromQueryFormatTable))
		panel.OverrideByName(c.title, []dashboard.DynamicConfigValue{{Id: "unit", Value: c.unit}})
		titles["Value #"+string(rune('A'+i))] = c.title
	}
	named := func(r ranking) []dashboard.DynamicConfigValue {
		return []dashboard.DynamicConfigValue{
			{Id: "mappings", Value: r.names()},
			{Id: "custom.cellOptions", Value: map[string]string{"type": "color-text"}},
		}
	}
	return panel.OverrideByName("Health", named(healths)).OverrideByName("State", named(states)).
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: struct {
			Exclude map[string]bool   `json:"excludeByName"`
			Order   map[string]int    `json:"indexByName"`
			Rename  map[string]string `json:"renameByName"`
		}{map[string]bool{"Time": true}, map[string]int{"link": 0, "from": 1, "to": 2}, titles}})
}
