# No defence.
{}
