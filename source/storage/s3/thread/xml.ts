/* eslint-disable @typescript-eslint/no-deprecated -- The replacements of these two options are further packages. */
import {XMLParser} from 'fast-xml-parser';

const repeated = new Set(['Contents', 'CommonPrefixes', 'Part']);

const parser = new XMLParser({
	ignoreDeclaration: true,
	parseTagValue: false,
	trimValues: false,
	// MinIO writes the quotes of an ETag as `&#34;`.
	htmlEntities: true,
	isArray: name => repeated.has(name),
});

/** The top element, by its name. Empty for a body that is not XML, such as a proxy's page. */
export function parseXml(body: Uint8Array): Record<string, unknown> {
	try {
		// Without validation, half a listing would pass for a whole one.
		return parser.parse(new TextDecoder().decode(body).trim(), true) as Record<string, unknown>;
	} catch {
		return {};
	}
}
