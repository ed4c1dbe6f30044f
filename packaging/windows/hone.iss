; The Windows installer, for Inno Setup 6.3 or later. It needs no administrator.
;
;   cargo build --release --locked --package hone --features desktop
;   iscc /DVersion=0.1.0 packaging\windows\hone.iss

[Setup]
AppId=hone
AppName=hone
AppVersion={#Version}
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
ChangesEnvironment=yes
DefaultDirName={autopf}\hone
DisableProgramGroupPage=yes
OutputBaseFilename=hone-{#Version}-windows-x86_64
OutputDir=target\packages
PrivilegesRequired=lowest
SourceDir=..\..
UninstallDisplayIcon={app}\hone.ico
WizardStyle=modern

[Files]
Source: "target\release\hone.exe"; DestDir: "{app}"; Flags: ignoreversion
Source: "target\release\hone-desktop.exe"; DestDir: "{app}"; Flags: ignoreversion
Source: "packaging\windows\hone.ico"; DestDir: "{app}"
Source: "packaging\removal.txt"; DestDir: "{app}"
Source: "LICENSE"; DestDir: "{app}"

[Icons]
Name: "{autoprograms}\hone"; Filename: "{app}\hone-desktop.exe"; IconFilename: "{app}\hone.ico"

[Run]
Filename: "{app}\hone-desktop.exe"; Description: "Open hone"; Flags: nowait postinstall skipifsilent

[Code]
// Takes hone's folder out of the user's PATH, and if wanted puts it at the end.
procedure SetPath(IsWanted: Boolean);
var
  Path, Own: String;
begin
  Own := ';' + ExpandConstant('{app}');
  if not RegQueryStringValue(HKCU, 'Environment', 'Path', Path) then Path := '';
  Path := Path + ';';
  StringChangeEx(Path, Own + ';', ';', True);
  Delete(Path, Length(Path), 1);
  if IsWanted then Path := Path + Own;
  RegWriteExpandStringValue(HKCU, 'Environment', 'Path', Path);
end;

procedure CurStepChanged(Step: TSetupStep);
begin
  if Step = ssPostInstall then SetPath(True);
end;

function RunHone(Arguments: String): Boolean;
var
  Code: Integer;
begin
  Result := Exec(ExpandConstant('{app}\hone.exe'), Arguments, '', SW_HIDE, ewWaitUntilTerminated, Code);
  if Result then Result := Code = 0;
end;

// Connected agents, and the start at log-on, would be left pointing at nothing.
procedure Disconnect;
var
  Notice: AnsiString;
begin
  RunHone('service uninstall');
  if RunHone('disconnect --all') then Exit;
  LoadStringFromFile(ExpandConstant('{app}\removal.txt'), Notice);
  SuppressibleMsgBox('Not all agents could be disconnected.' + #10#10 + String(Notice), mbError, MB_OK, IDOK);
end;

procedure CurUninstallStepChanged(Step: TUninstallStep);
begin
  if Step = usUninstall then Disconnect;
  if Step = usPostUninstall then SetPath(False);
end;
