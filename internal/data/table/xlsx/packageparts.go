package xlsx

import (
	"fmt"
	"strings"
)

// The constant XML of a written workbook, as ECMA-376 specifies it.
const (
	xmlDeclaration         = `<?xml version="1.0" encoding="UTF-8" standalone="yes"?>` + "\n"
	schemaBaseURL          = "http://schemas.openxmlformats.org/"
	mainNamespace          = ` xmlns="` + schemaBaseURL + `spreadsheetml/2006/main"`
	relationshipsNamespace = schemaBaseURL + "officeDocument/2006/relationships"
	contentTypePrefix      = "application/vnd.openxmlformats-officedocument.spreadsheetml."

	// sheetStart freezes the header row.
	sheetStart = xmlDeclaration + `<worksheet` + mainNamespace + `><sheetViews><sheetView workbookViewId="0">` +
		`<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><sheetData>`
	sheetEnd = `</sheetData></worksheet>`

	boldStyle  = ` s="1"`
	styleSheet = `<styleSheet` + mainNamespace + `><fonts count="2">` +
		`<font><sz val="11"/><name val="Calibri"/></font><font><b/><sz val="11"/><name val="Calibri"/></font></fonts>` +
		`<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>` +
		`<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>` +
		`<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>` +
		`<cellXfs count="2"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>` +
		`<xf numFmtId="0" fontId="1" fillId="0" borderId="0" xfId="0" applyFont="1"/></cellXfs>` +
		`<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>`
)

func formatSheetPartName(n int) string { return fmt.Sprintf("worksheets/sheet%d.xml", n) }

type packagePart struct{ name, xml string }

// buildPackageParts returns every part of a workbook except its sheetCount worksheets.
func buildPackageParts(sheetCount int) []packagePart {
	formatOverride := func(part, kind string) string {
		return fmt.Sprintf(`<Override PartName="/xl/%s" ContentType="%s%s+xml"/>`, part, contentTypePrefix, kind)
	}
	formatRelationship := func(n int, kind, part string) string {
		return fmt.Sprintf(`<Relationship Id="rId%d" Type="%s/%s" Target="%s"/>`, n, relationshipsNamespace, kind, part)
	}
	formatRelationships := func(relationships string) string {
		return `<Relationships xmlns="` + schemaBaseURL + `package/2006/relationships">` + relationships + `</Relationships>`
	}
	var types, relationships, names strings.Builder
	for n := 1; n <= sheetCount; n++ {
		types.WriteString(formatOverride(formatSheetPartName(n), "worksheet"))
		relationships.WriteString(formatRelationship(n, "worksheet", formatSheetPartName(n)))
		fmt.Fprintf(&names, `<sheet name="Sheet%[1]d" sheetId="%[1]d" r:id="rId%[1]d"/>`, n)
	}
	return []packagePart{
		{"[Content_Types].xml", `<Types xmlns="` + schemaBaseURL + `package/2006/content-types">` +
			`<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>` +
			`<Default Extension="xml" ContentType="application/xml"/>` +
			formatOverride("workbook.xml", "sheet.main") + formatOverride("styles.xml", "styles") + types.String() + `</Types>`},
		{"_rels/.rels", formatRelationships(formatRelationship(1, "officeDocument", "xl/workbook.xml"))},
		{"xl/_rels/workbook.xml.rels", formatRelationships(relationships.String() + formatRelationship(sheetCount+1, "styles", "styles.xml"))},
		{"xl/workbook.xml", `<workbook` + mainNamespace + ` xmlns:r="` + relationshipsNamespace + `"><bookViews><workbookView/></bookViews>` +
			`<sheets>` + names.String() + `</sheets></workbook>`},
		{"xl/styles.xml", styleSheet},
	}
}
