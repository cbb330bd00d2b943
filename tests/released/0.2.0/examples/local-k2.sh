k2tui streams create greetings --http
echo hello | k2tui produce -s greetings
k2tui replay -s greetings
