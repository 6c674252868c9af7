import {Text} from 'ink';
import type {ReactNode} from 'react';
import {Notes, Paragraph} from '../components/note.js';
import {TextPage} from '../components/page.js';
import {useSnapshot} from '../hooks/use-snapshot.js';
import type {Binding} from '../keymap.js';
import type {Store} from '../store.js';
import {styles} from '../theme.js';

export function alertsKey(store: Store): Binding {
	return {
		keys: ['!'],
		help: 'every alert, in full',
		run() {
			store.open(<AlertsScreen/>);
		},
	};
}

function AlertsScreen(): ReactNode {
	const alerts = useSnapshot(snapshot => snapshot.alerts);
	const runs = useSnapshot(snapshot => snapshot.runs);
	const notes = runs.flatMap(({name, orderNote}) => orderNote === undefined ? [] : `${name}: ${orderNote}`);
	return (
		<TextPage title='alerts'>
			{alerts.length === 0 && <Text dimColor>Nothing is wrong.</Text>}
			{alerts.map(({message}, index) => (
				<Paragraph key={index} bullet='▲' style={styles.bad}>{message}</Paragraph>
			))}
			<Notes variant='info' messages={notes}/>
		</TextPage>
	);
}
